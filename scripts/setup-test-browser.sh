#!/usr/bin/env bash
# Installs the browser that the report is tested in. Unless one is on PATH, it needs root and Debian's packages.
set -euo pipefail

if ! { command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium
fi
