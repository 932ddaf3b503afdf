#!/bin/bash
# The task passes if pytest's last summary has a test that passed, and none that failed.
export TEST_DIR=/tests
log=$(mktemp)
bash /tests/run-tests.sh >"$log" 2>&1
cat "$log"
summary=$(awk '/short test summary info/ { text = ""; found = 1 } found { text = text $0 "\n" } END { print text }' "$log")
grep -q '^PASSED ' <<<"$summary" && ! grep -Eq '^(FAILED|ERROR|XPASS) ' <<<"$summary" && reward=1 || reward=0
mkdir -p /logs/verifier
echo $reward >/logs/verifier/reward.txt
