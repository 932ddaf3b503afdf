"""python -m benchmarks.replay [COUNT]... gives the CPU time and peak memory of `tasks reconstruct --replay-only`."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .round_trip import scripted

DISTINCT, ACTIONS = 100, 4
# A process starts with its parent's peak, so it reads its own from the kernel.
COMMAND = """
import atexit, re, sys
from termrise.launch.cli.app import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def measure(lines, count):
    with tempfile.TemporaryDirectory() as folder:
        logs, out = Path(folder, "logs.jsonl"), Path(folder, "out")
        with logs.open("w") as file:
            file.writelines(lines[number % len(lines)] for number in range(count))
        before = os.times()
        command = [sys.executable, "-c", COMMAND, "tasks", "reconstruct", logs, "--out", out, "--replay-only"]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        after = os.times()
        return {
            "logs": json.loads((out / "funnel.json").read_text())["survived"]["replayed"],
            "input_mb": round(logs.stat().st_size / 1e6, 1),
            "cpu_s": round(
                after.children_user + after.children_system - before.children_user - before.children_system, 1
            ),
            "peak_mb": round(int(printed.split()[-1]) / 1024, 1),
        }


if __name__ == "__main__":
    made = [json.dumps(log) + "\n" for log, _, _ in asyncio.run(scripted(DISTINCT, ACTIONS))]
    for size in map(int, sys.argv[1:] or (1, 1000, 10_000)):
        print(json.dumps(measure(made, size)), flush=True)
