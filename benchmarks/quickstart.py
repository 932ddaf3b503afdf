"""python -m benchmarks.quickstart --out DIR --against PYTHON times a whole quickstart under two versions of termrise.

PYTHON has the other version, and both sides run that version's recipe. A side that has finished is not run again.
Target: 0.6 of the first release's time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from termrise.envs.folders import claimed
from termrise.envs.storage import write_record

_FIND_RECIPE = "from termrise import configs; print(configs.__path__[0] + '/recipes/quickstart.yaml')"


def measure(python, recipe, folder):
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would have no whole time
    folder.mkdir(parents=True)
    before, started = os.times(), time.monotonic()
    command = [python, "-m", "termrise.launch", "train", recipe, "run.dir=run", "wandb.mode=offline"]
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
    after, stages = os.times(), json.loads((folder / "run/summary.json").read_text())["stages"]
    return {
        "minutes": (time.monotonic() - started) / 60,
        "user_minutes": (after.children_user - before.children_user) / 60,
        "kernel_minutes": (after.children_system - before.children_system) / 60,
        "pass_rates": [stage["eval"]["pass_rate"] for stage in stages],
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quickstart")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--against", type=os.path.abspath, required=True, metavar="PYTHON")
    parser.add_argument("--only", choices=("other", "this"), help="run only this side")
    options = parser.parse_args()
    recipe = subprocess.check_output([options.against, "-P", "-c", _FIND_RECIPE], text=True).strip()
    results = {}
    with claimed(options.out, "timing", "--out"):
        write_record(options.out / "timing.json", {"against": options.against})
        for side, python in {"other": options.against, "this": sys.executable}.items():
            if not (stored := options.out / f"{side}.json").exists() and options.only in (None, side):
                stored.write_text(json.dumps(measure(python, recipe, options.out / side)))
            if stored.exists():
                results[side] = json.loads(stored.read_text())
    if len(results) == 2:
        results["ratio"] = results["this"]["minutes"] / results["other"]["minutes"]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
