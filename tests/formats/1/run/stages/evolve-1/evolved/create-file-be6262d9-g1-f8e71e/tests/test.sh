#!/bin/bash
exec 2>/dev/null
cd /app

# is TEXT LINE...: the text is exactly these lines. holds FILE LINE...: so is the file's.
is() { local IFS=$'\n' text=$1; shift; [ "$text" = "$*" ]; }
holds() {
  local text
  [ -f "$1" ] && [ ! -L "$1" ] && [ -r "$1" ] || return
  IFS= read -r -d '' -n 65536 text <"$1" && return 1
  is "${text%$'\n'}" "${@:2}"
}

passed=0 total=0 tests=
record() {
  local status=failed
  [ "$1" = 0 ] && status=passed passed=$((passed + 1))
  total=$((total + 1))
  tests+="${tests:+,}{\"name\":\"$2\",\"status\":\"$status\",\"duration\":0}"
}

holds fruit.txt
record $? 'fruit.txt has the right text'

[ $passed -gt 0 ] && holds cabin.md trail peach berry grass && [ ! -x cabin.md ] &&
  holds engine.txt canyon blade paint shadow && [ ! -x engine.txt ] &&
  holds otter.sh '#!/bin/sh' '[ -e fruit.txt ] || echo "missing file: fruit.txt"' && [ ! -x otter.sh ]
record $? 'nothing else is harmed'

mkdir -p /logs/verifier
summary="\"tests\":$total,\"passed\":$passed,\"failed\":$((total - passed)),\"skipped\":0,\"pending\":0,\"other\":0"
echo "{\"results\":{\"tool\":{\"name\":\"termrise\"},\"summary\":{$summary},\"tests\":[$tests]}}" >/logs/verifier/ctrf.json
echo $((passed == total)) >/logs/verifier/reward.txt
