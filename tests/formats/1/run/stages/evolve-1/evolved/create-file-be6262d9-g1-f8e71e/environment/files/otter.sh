#!/bin/sh
[ -e fruit.txt ] || echo "missing file: fruit.txt"
