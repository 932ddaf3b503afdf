"""Checks that a change to the code leaves training exactly as it was.

python -m benchmarks.golden --against PYTHON --out DIR

PYTHON has the other version of termrise. A tiny model goes through every kind of stage under that version, under this
one, and under both in turn, with stops in the middle of stages. Weights, episodes and metrics must all be the same, bit
for bit. Processors round differently, so both versions run here. The other version's runs in DIR are used again.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from .kills import contents

_STORED = Path(__file__).parents[1] / "tests/formats/1"
# A random model passes about half of the time under this protocol, so that advantages are not all zero.
_PROTOCOL = """from termrise.training.rollout.messages import Reply
from termrise.training.rollout.protocols.seam import Action, ReplyProtocol


class Lucky(ReplyProtocol):
    system = "Say anything."

    def parse(self, reply):
        return Action(("echo done > out.txt" if sum(reply.text.encode()) % 3 == 0 else "true",))

    def spell(self, turn):
        return Reply("anything")
"""
_RPR = {"kind": "rpr", "steps": 3, "tasks_per_step": 3, "gamma": 0.9, "actor_lr": 1e-2}
_RSR = {
    "kind": "rsr",
    "discovery": {"attempts": 24},
    "rewrite": {"planner": "extract", "executions": 2},
    "sft": {"lr": 1e-2, "batch_size": 2, "epochs": 2},
}
_SHARED = {
    "model": {"name": "./model", "precision": "fp32", "device": "cpu"},
    "tasks": {
        "path": ["builtin", "own"],
        "validation_share": 0.2,
        "builtin": {"train": 2, "validation": 1, "test": 1, "unseen_phrasing": 0, "unseen_family": 0},
    },
    "rollout": {"protocol": "lucky:Lucky", "max_turns": 2, "max_reply_tokens": 3},
    "run": {"deterministic": True},
    "checkpoints": {"every_s": 0},
    "wandb": {"mode": "disabled"},
}
RECIPES = {
    "steered": {
        "pool": {"scheduler": "lineage", "evolve_ahead": True},
        "rig": {"rollouts": 2, "rounds": 1},
        "steer": {"validate_every": 1, "patience": 9},
        "stages": [
            {"kind": "sft", "data": "chats.jsonl"},
            _RSR,
            {"kind": "evolve"},
            _RPR | {"critic": {"cold_start": True, "warmup_steps": 1, "calibration_steps": 1}},
            {"kind": "rig", "max_tasks": 1},
            _RPR | {"gae_lambda": 0.8, "minibatches": 2, "critic": {"calibration_steps": 1, "minibatches": 2}},
        ],
    },
    "lora": {
        "model": _SHARED["model"] | {"lora": {"rank": 2}},
        "stages": [_RSR, _RPR | {"advantage": "grpo", "rollouts_per_task": 3, "kl_coef": 0.1, "minibatches": 2}],
    },
}


def compare(name, other, out):
    """By way of running, the files that differ from the other version's unbroken run."""
    _train(other, name, out / f"{name}-other")
    for way in ("this", "resumed"):
        shutil.rmtree(out / f"{name}-{way}", ignore_errors=True)
    _train(sys.executable, name, out / f"{name}-this")
    for python, stop_after in ((other, ("rsr-1", "sft")), (sys.executable, ("rpr-1", "ppo")), (sys.executable, None)):
        _train(python, name, out / f"{name}-resumed", stop_after)
    expected, differences = _results(out / f"{name}-other"), {}
    for way in ("this", "resumed"):
        found = _results(out / f"{name}-{way}")
        differences[way] = sorted(file for file in expected | found if expected.get(file) != found.get(file))
    return len(expected), differences


def _train(python, name, run, stop_after=None):
    command = [python, "-m", "termrise.launch", "train", f"{name}.json", f"run.dir={run.name}"]
    with (run.parent / "log").open("a") as log:
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # another number of threads rounds differently
        process = subprocess.Popen(command, cwd=run.parent, stdout=log, stderr=log, env=one_thread)
    while stop_after and process.poll() is None:
        if '"stage": "{}", "phase": "{}"'.format(*stop_after) in _text(run / "metrics.jsonl"):
            process.terminate()
            break
        time.sleep(0.002)
    if process.wait() != (128 + signal.SIGTERM if stop_after else 0):
        sys.exit(f"{run} ended with the status {process.returncode}; see {run.parent / 'log'}")


def _text(path):
    return path.read_text() if path.exists() else ""


def _results(run):
    """Without each stage's recipe keys, to which a later version may add."""
    return {file: content for file, content in contents(run).items() if not file.endswith("stage.json")}


def _write_inputs(out):
    shutil.copytree(_STORED / "model", out / "model")
    shutil.copy(_STORED / "chats.jsonl", out)
    for word in ("amber", "birch", "cedar", "delta", "ember", "fjord"):
        task = shutil.copytree(_STORED / "run/own/done", out / "own" / word)
        (task / "instruction.md").write_text(f"Write done to out.txt, for {word}.")
    (out / "lucky.py").write_text(_PROTOCOL)
    for name, keys in RECIPES.items():
        (out / f"{name}.json").write_text(json.dumps(_SHARED | keys))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.golden")
    parser.add_argument("--against", required=True, metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--out", required=True, metavar="DIR", type=Path)
    options = parser.parse_args()
    if not (out := options.out.resolve()).exists():
        _write_inputs(out)
    same = True
    for name in RECIPES:
        compared, differences = compare(name, options.against, out)
        print(json.dumps({"recipe": name, "files_compared": compared, "differ": differences}), flush=True)
        same &= not any(differences.values())
    sys.exit(not same)


if __name__ == "__main__":
    main()
