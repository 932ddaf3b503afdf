#!/bin/bash
# Compares the agent's files and output with those of the reference command, which are in expected.env.
export LC_ALL=C
set -f
source /tests/expected.env
source /tests/files.sh

passed=0 total=0 tests=
record() {
  local status=failed
  [ "$1" = 0 ] && status=passed passed=$((passed + 1))
  total=$((total + 1))
  tests+="${tests:+,}{\"name\":\"$2\",\"status\":\"$status\",\"duration\":0}"
  echo "$status: $2"
}

if [ -f /tests/output.sh ]; then
  source /tests/output.sh
  answered
  record $? "prints the answer"
fi

read_files
if ((${#changed[@]})); then
  changes_made
  record $? "makes the changes"
fi

# This counts only after some of the work is done, so that doing nothing earns nothing.
rest_unchanged && ((passed))
record $? "does so with no other change"

[ -d /logs/verifier ] || mkdir -p /logs/verifier
summary="\"tests\":$total,\"passed\":$passed,\"failed\":$((total - passed)),\"skipped\":0,\"pending\":0,\"other\":0"
echo "{\"results\":{\"tool\":{\"name\":\"termrise\"},\"summary\":{$summary},\"tests\":[$tests]}}" >/logs/verifier/ctrf.json
echo $((passed == total)) >/logs/verifier/reward.txt
