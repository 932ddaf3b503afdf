"""Kills a run with SIGKILL at random moments, resumes it each time, and compares it with an unbroken one.

python -m benchmarks.kills --out DIR [--kills 20] [RECIPE [KEY=VALUE]...]
"""

import argparse
import bisect
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from termrise.envs.digests import digest_file


def run(out, recipe, kills, seed=0):
    """`recipe` is the command's arguments. Returns what was hit, and what differs."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, (out / "log").open("a") as log:
        os.chmod(scratch, 0o755)

        def start(name, *keys):
            command = [sys.executable, "-m", "termrise.launch", "train", *recipe, *keys, f"run.dir={out / name}"]
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"TMPDIR": scratch})

        assert start("unbroken").wait() == 0, f"see {out / 'log'}"
        hit, orphans = [], set()
        for row, delay_s in _moments(_rows(out / "unbroken"), kills, random.Random(seed)):
            begun, process = time.time(), start("killed", "checkpoints.every_s=0")
            # The gate's record ends a start-up. The first row's moments fall within one.
            while process.poll() is None and row and not _has_come_to(out / "killed", row, begun):
                time.sleep(0.02)
            time.sleep(delay_s)
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                process.wait()
                hit.append(_place(out / "killed"))
                orphans |= {child.pid for child in psutil.wait_procs(family, timeout=20)[1] if _runs(child)}
        assert start("killed").wait() == 0, f"see {out / 'log'}"
        time.sleep(1)  # for the last janitor
        left = [path.name for path in Path(scratch).glob("termrise-[0-9]*")]
    steps = [row["step"] for row in _rows(out / "killed")]
    expected, found = contents(out / "unbroken"), contents(out / "killed")
    return {
        "kills": hit,
        "files_compared": len(expected),
        "files_that_differ": sorted(name for name in expected | found if expected.get(name) != found.get(name)),
        "steps_in_order": steps == list(range(len(steps))),
        "processes_left": len(orphans),
        "sandbox_folders_left": left,
    }


def contents(run):
    """All of a run that should not depend on how often it was started: everything but the timings."""
    found = {str(path.relative_to(run)): path for path in run.glob("stages/**/*") if path.is_file()}
    kept = {name: digest_file(path) for name, path in found.items() if path.name not in _VARYING}
    untimed = [{key: value for key, value in row.items() if not key.startswith("seconds")} for row in _rows(run)]
    stages = [stage | {"seconds": 0} for stage in json.loads((run / "summary.json").read_text())["stages"]]
    pools = {name: path.read_text().replace(str(run), "") for name, path in found.items() if path.name == "pool.json"}
    return kept | pools | {"metrics.jsonl": untimed, "summary.json": stages}


# These can name the folder that a model was loaded from.
_VARYING = ("config.json", "tokenizer_config.json", "adapter_config.json")


def _moments(rows, count, rng):
    """Evenly likely over the unbroken run's time: how many rows were written, and the seconds since the last."""
    spans = [sum(value for key, value in row.items() if key.startswith("seconds/")) for row in rows]
    starts = [0, *itertools.accumulate(spans)]
    for moment in sorted(rng.uniform(0, starts[-2]) for _ in range(count)):
        row = bisect.bisect(starts, moment) - 1
        yield row, moment - starts[row]


def _has_come_to(run, row, begun):
    with suppress(FileNotFoundError):
        return (run / "gate.json").stat().st_mtime > begun and (run / "metrics.jsonl").read_bytes().count(b"\n") >= row
    return False


def _place(run):
    last = (_rows(run) or [{"stage": "", "phase": "nothing"}])[-1]
    saving = any(run.glob("stages/*/.*.partial")) or any(run.glob("stages/*/checkpoints/.*.partial"))
    return f"after {last['stage']} {last['phase']}{', within a save' * saving}"


def _runs(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _rows(run):
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="*", default=["smoke"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    result = run(options.out.resolve(), options.recipe, options.kills, options.seed)
    print(json.dumps(result, indent=1))
    left = result["processes_left"] or result["sandbox_folders_left"]
    sys.exit(bool(result["files_that_differ"] or left or not result["steps_in_order"]))
