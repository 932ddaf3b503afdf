"""An RPR stage with overlap against the same stage without, on slow, long-tailed commands. Target: 1.5 times."""

import json
import random
import shutil
import tempfile
from pathlib import Path

from termrise.configs.schema import Recipe
from termrise.training.models.actor import load_tokenizer
from termrise.training.rollout.protocols.bash import BashFence
from termrise.training.rollout.protocols.seam import Action
from termrise.training.runner.checks import check_recipe
from termrise.training.runner.runner import train

from .workload import MODEL

_STEPS, _TASKS_PER_STEP, _TURNS = 8, 8, 2


class RunsTheJob(BashFence):
    """Whatever the model says, the task's slow command runs, so that both sides wait for the same commands."""

    def __init__(self, config):
        super().__init__(config)
        self.system = "You work in a terminal."

    def parse(self, reply):
        return Action(("bash job.sh",))


def run(workload):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = workload.model
        if workload.random_weights:
            model = str(shutil.copytree(model, folder / "model"))
            load_tokenizer(MODEL).save_pretrained(model)
        rng = random.Random(0)
        for index in range(_STEPS * _TASKS_PER_STEP):  # a median of 1 s, and one in twenty above 5 s
            _write_task(folder / f"train/job-{index}", index, rng.lognormvariate(0, 1))
        _write_task(folder / "test/job", -1, 0)
        seconds = {bound: _stage_s(folder, model, bound, workload.hardware) for bound in (0, 1, 2)}
    ratios = {f"ratio_at_staleness_{bound}": seconds[0] / seconds[bound] for bound in (1, 2)}
    return {f"staleness_{bound}_s": spent for bound, spent in seconds.items()} | ratios


def _stage_s(folder, model, staleness, hardware):
    critic = {"cold_start": True, "warmup_steps": 0, "calibration_steps": 0, "layers": 8}
    stage = {"kind": "rpr", "steps": _STEPS, "tasks_per_step": _TASKS_PER_STEP, "gamma": 0.9, "critic": critic}
    recipe = Recipe(
        run={"dir": str(folder / "run")},
        model={"name": model, "freeze_embeddings": True},
        tasks={"path": str(folder / "train"), "test_path": str(folder / "test")},
        rollout={"protocol": "benchmarks.overlap:RunsTheJob", "max_turns": _TURNS, "max_reply_tokens": 8},
        wandb={"mode": "disabled"},
        stages=[stage | {"max_staleness": staleness}],
    )
    train(recipe, check_recipe(recipe), hardware)
    rows = [row for row in map(json.loads, (folder / "run/metrics.jsonl").open()) if row["phase"] == "ppo"]
    shutil.rmtree(folder / "run")
    assert [(row["episodes"], row["actor/skipped_steps"]) for row in rows] == [(_TASKS_PER_STEP, 0)] * _STEPS
    return sum(value for row in rows for key, value in row.items() if key.startswith("seconds/"))


def _write_task(folder, index, seconds):
    files = {
        "task.toml": "",
        "instruction.md": f"Run build number {index}.\n",
        "environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app\nCOPY job.sh .\n",
        "environment/job.sh": f"sleep {seconds:.2f}; echo built | tee out.txt\n",
        "solution/solve.sh": "#!/bin/bash\necho built > out.txt\n",
        "tests/test.sh": "[ -s /app/out.txt ] && r=1 || r=0\necho $r > /logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
