"""python -m benchmarks.preparing measures what one more task costs to prepare, once its shared steps are built.

Without TASK folders it writes tasks with two common RUN lines and then their own mkdir, COPY, WORKDIR and ENV.
It uses the builder that `termrise tasks prepare` would use. docs/results.md has the method.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from termrise.envs.tasks.write import Draft, File, write_task

_DOCKERFILE = """FROM debian:bookworm
ENV DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install -y python3-pip && rm -rf /var/lib/apt/lists/*
RUN pip3 install --no-cache-dir --break-system-packages pytest pandas scipy
RUN mkdir -p /workspace/data /workspace/output-{number}
COPY data.txt /workspace/data/data.txt
COPY notes.txt /workspace/notes.txt
WORKDIR /workspace
ENV TEST_DIR=/tests
"""
_CALL = """import json, sys, time
from pathlib import Path
from termrise.configs.loader import load_recipe
from termrise.envs.tasks.read import read_task
try:
    from termrise.envs.runtime.images.prepare import Preparer
except ImportError:  # the peer may be the first release
    from termrise.envs.images.prepare import Preparer
keys = {"model": {"name": "none"}, "sandbox": {"store": sys.argv[2], "images": json.loads(sys.argv[3])}}
config, started = load_recipe(None, (), keys).sandbox, time.perf_counter()
Preparer(config).prepare(read_task(Path(sys.argv[1])))
print(time.perf_counter() - started)
"""


def generate(count, folder):
    def files(number):
        texts = {"Dockerfile": _DOCKERFILE.format(number=number), "data.txt": f"{number}\n" * 999, "notes.txt": "notes"}
        return {f"environment/{name}": File(text.encode()) for name, text in texts.items()} | {
            "tests/test.sh": File(b"")
        }

    return [write_task(Draft(f"task-{number}", "Do nothing.", {}, files(number)), folder) for number in range(count)]


def call_s(python, task, store, images):
    """Reading and preparing the task in a new process, without that process's start."""
    return float(subprocess.check_output([python, "-c", _CALL, task, store, json.dumps(images)], cwd=store))


def command_s(python, task, store, images):
    """The whole of `termrise tasks prepare`."""
    options = [f"--store={store}", *(f"--image={name}={local}" for name, local in images.items())]
    started = time.perf_counter()
    command = [python, "-m", "termrise.launch", "tasks", "prepare", task, *options]
    subprocess.run(command, check=True, capture_output=True, cwd=store)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.preparing")
    parser.add_argument("tasks", nargs="*", type=Path, metavar="TASK", help="three or more; the first is not timed")
    parser.add_argument("--peer", metavar="PYTHON", help="the Python of another termrise, which takes turns with this")
    parser.add_argument("--image", action="append", default=[], metavar="NAME=LOCAL", help="as for `tasks prepare`")
    parser.add_argument("--count", type=int, default=11, help="how many tasks to write")
    options = parser.parse_args()
    images = dict(pair.split("=", 1) for pair in options.image)
    pythons = {"this": sys.executable} | ({"peer": str(Path(options.peer).absolute())} if options.peer else {})
    with tempfile.TemporaryDirectory() as folder:
        first, *others = [task.resolve() for task in options.tasks] or generate(options.count, Path(folder, "tasks"))
        for side, python in pythons.items():
            Path(folder, side).mkdir()
            call_s(python, first, Path(folder, side), images)
        for measure, tasks in ((call_s, others[::2]), (command_s, others[1::2])):
            times = [[measure(pythons[side], task, Path(folder, side), images) for side in pythons] for task in tasks]
            medians = dict(zip(pythons, map(median, zip(*times, strict=True)), strict=True))
            ratio = {"ratio": medians["this"] / medians["peer"]} if options.peer else {}
            print(json.dumps({"measure": measure.__name__, "tasks": len(tasks), **medians, **ratio}), flush=True)


if __name__ == "__main__":
    main()
