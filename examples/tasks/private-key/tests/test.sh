#!/bin/bash
if [ "$(stat -c %a /app/deploy.key)" = 600 ]; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
