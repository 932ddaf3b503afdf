"""`make gpu-check`: whether training is right, fits and is fast on this machine's GPU. Without one it runs small.

It needs no network, vLLM or DeepSpeed. Each part runs in a process of its own and prints one JSON object, so a part
that fails, crashes or hangs loses no other.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Each part's limit in seconds. With the model's own they add up to under eight minutes.
LIMITS = {"model": 70, "packing": 60, "sampler": 60, "memory": 70, "speed": 70, "rpr": 140}


def run_part(name, folder, options):
    from . import parts

    print(json.dumps(parts.run(name, folder, options.peak_tflops)))


def supervise(name, folder, options):
    command = [sys.executable, "-m", __package__, "--part", name, "--folder", folder]
    command += ["--peak-tflops", str(options.peak_tflops)] * bool(options.peak_tflops)
    started, limit = time.monotonic(), LIMITS[name] * options.patience
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=limit, check=True)
        result = json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        result = {"ok": False, "error": f"it took over {limit:g} s; raise --patience"}
    except subprocess.CalledProcessError as error:
        result = {"ok": False, "error": f"it ended with the status {error.returncode}, and its message is above"}
    print(json.dumps({"part": name, **result, "seconds": round(time.monotonic() - started, 1)}), flush=True)
    return result["ok"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="PART", help=f"any of {', '.join(list(LIMITS)[1:])}; all by default"
    )
    parser.add_argument("--peak-tflops", type=float, help="the card's dense bf16 peak, if it is not a known one")
    parser.add_argument("--patience", type=float, default=1, help="multiplies each part's time limit")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(LIMITS):
        parser.error(f"no part is named {', '.join(unknown)}")
    if options.part:
        return run_part(options.part, options.folder, options)
    with tempfile.TemporaryDirectory() as folder:
        names = dict.fromkeys(["model", *(options.names or LIMITS)])
        passed = [supervise(name, folder, options) for name in names]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
