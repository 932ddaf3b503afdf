#!/bin/bash
if [ "$(cat /app/settings.bak)" = "port = 8080" ] && cmp -s /app/settings.ini /app/settings.bak; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
