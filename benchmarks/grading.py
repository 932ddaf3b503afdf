"""python -m benchmarks.grading --against PYTHON [--store DIR] [TASK]... times grading and the gate, side by side.

PYTHON has another version of termrise. The two sides take turns at each piece of work, and each is timed by the clock
and by the processor time of all its processes. Given tasks must be prepared in the store by the older version.
A task that either side rejects is named, and left out.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from termrise.configs.loader import load_recipe
from termrise.envs.env import TaskEnv
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import Draft, File, write_task

try:
    from termrise.envs.gate.gate import gate, play
    from termrise.envs.synthesis.families.generate import generate
except ImportError:  # the other version may be the first release
    from termrise.envs.tasks.gate import gate, play

_TESTS = "".join(f"def test_{n}():\n    from calc import add\n    assert add({n}, 3) == {n + 3}\n" for n in range(10))
_FILES = {
    "environment/Dockerfile": File(b"FROM debian:bookworm\nWORKDIR /app\n"),
    "solution/solve.sh": File(b"echo 'def add(a, b): return a + b' > /app/calc.py\n", 0o755),
    "tests/test.sh": File(b"python3 -m pytest /tests\necho $((! $?)) > /logs/verifier/reward.txt\n", 0o755),
    "tests/test_calc.py": File(_TESTS.encode()),
}


def processor_s():
    return sum(os.times()[:4])


async def measure(work, path, store):
    keys = {"model": {"name": "none"}, "sandbox": {"kind": "bubblewrap", "store": store}}
    task, config = read_task(Path(path)), load_recipe(None, (), keys).sandbox
    env = TaskEnv(task, config)
    if work == "grading":
        await env.reset()
        if env.current.solution:
            await env.play(env.current.solution)
    elif work == "episode":  # as in a run, where the gate has seen the task
        assert (await gate(task, config, 0)).ok
    started = time.perf_counter(), processor_s()
    if work == "grading":
        assert (await env.verify()).outcome == ("pass" if task.has_reference else "fail")
    elif work == "gate":
        if not (admission := await gate(task, config, fresh=True)).ok:
            print(f"{sys.executable} rejects {task.name}: {admission.reason}", file=sys.stderr)
            return None
    else:
        assert (await play(task, config, reference=True))[0].success
    spent = time.perf_counter() - started[0], processor_s() - started[1]
    await env.close()
    return spent


def compare(sides, work, paths, store):
    """Medians for grading and the gate. Episodes are shorter than the processor clock's tick, so theirs are means."""
    times = [[], []]
    for turn, path in enumerate([paths[0], *paths]):
        for index in (turn % 2, 1 - turn % 2):
            print(json.dumps([work, str(path), store]), file=sides[index].stdin, flush=True)
            times[index].append(json.loads(sides[index].stdout.readline()))
    times = list(zip(*filter(all, list(zip(*times, strict=True))[1:]), strict=True))  # the first turn warms up
    middle = (lambda values: sum(values) / len(values)) if work == "episode" else median
    row = {"work": work, "n": len(times[0])}
    for at, clock in enumerate(("wall", "processor")):
        ours, theirs = (middle([each[at] for each in side]) for side in times)
        row[clock] = {"s": round(ours, 4), "other_s": round(theirs, 4), "ratio": round(ours / theirs, 3)}
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--store")
    parser.add_argument("--only", choices=("grading", "gate", "episode"))
    options = parser.parse_args()
    if not options.against:
        for line in sys.stdin:
            print(json.dumps(asyncio.run(measure(*json.loads(line)))), flush=True)
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sides = [subprocess.Popen([python, "-P", __file__], **pipes) for python in (sys.executable, options.against)]
    with tempfile.TemporaryDirectory() as folder:
        if options.tasks:
            works = {"grading": options.tasks * 2, "gate": options.tasks}
        else:
            imported = write_task(Draft("imported", "Write add(a, b) in /app/calc.py.", {}, _FILES), Path(folder))
            built_in = [write_task(draft, Path(folder)) for draft in generate(56, 0, "train", ())]
            works = {"grading": [imported] * 25, "episode": built_in * 2}
        for work, paths in works.items():
            if options.only in (None, work):
                print(json.dumps(compare(sides, work, paths, options.store or f"{folder}/store")), flush=True)


if __name__ == "__main__":
    main()
