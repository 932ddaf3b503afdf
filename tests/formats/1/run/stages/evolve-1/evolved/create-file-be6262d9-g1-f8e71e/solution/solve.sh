#!/bin/bash
set -e
bash otter.sh
touch fruit.txt
