"""What runs in a process of its own: the gate, TRL's training, and termrise's evaluator on TRL's checkpoints."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from termrise.configs.schema import Recipe
from termrise.envs.gate.admission import admit
from termrise.envs.gate.gate import gate_all
from termrise.envs.pool.sources import Sources
from termrise.envs.progress import no_progress
from termrise.envs.storage import read_record
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.task import Split, Task
from termrise.launch.ranks import start_ranks
from termrise.training.data.preview import split_tasks
from termrise.training.evaluation.evaluate import TrialResult, eval_job, summarise
from termrise.training.runner.checks import check_recipe
from termrise.training.samplers.local import load_template, start_rollouts

from . import grpo

_VALIDATION_TASKS = 112


def prepare(recipe: Recipe, folder: Path) -> dict[str, Any]:
    """The tasks that `termrise train` would admit, validation tasks for the search, and the machine."""
    with start_ranks(recipe) as hardware:
        sources = check_recipe(recipe)
        chosen = split_tasks(recipe, sources, folder, resumed=False)
        splits = {
            split: admit(tasks, [], recipe, no_progress, sources.generated)
            for split, tasks in {"train": chosen.train, **chosen.held_out}.items()
        }
        gated = gate_all(splits["train"], recipe.sandboxes, lambda: None, generated=sources.generated)
        checks = {result.name: result.checks for result in gated}
        if "validation" not in splits:  # admitted apart, so that no training task is dropped for overlapping them
            count = min(_VALIDATION_TASKS, recipe.tasks.builtin.test)
            builtin = recipe.tasks.builtin.model_copy(update={"validation": count})
            more = check_recipe(
                recipe.model_copy(update={"tasks": recipe.tasks.model_copy(update={"builtin": builtin})})
            )
            tasks = Sources({}, {"validation": more.drafts["validation"]}, [], more.mix).write(folder)
            splits["validation"] = admit(tasks["validation"], [], recipe, no_progress, more.generated)
        return {
            "splits": {split: [str(task.path) for task in tasks] for split, tasks in splits.items()},
            "checks": checks,
            "precision": "bf16" if hardware.dtype == torch.bfloat16 else "fp32",
            "hardware": f"{_processor(hardware.device)}, {torch.get_num_threads()} threads",
            "versions": {name: version(name) for name in ("termrise", "trl", "transformers", "torch")},
        }


def train_trl(recipe: Recipe, setup: grpo.Setup, prepared: Path, folder: Path) -> None:
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    with start_ranks(recipe) as hardware:
        grpo.train(recipe, setup, _tasks(prepared, "train"), read_record(prepared)["checks"], hardware, folder)


def score(recipe: Recipe, models: Sequence[Path], prepared: Path, split: Split) -> list[dict[str, Any]]:
    """With the seeds and settings of a run's own evaluations."""
    tasks, results = _tasks(prepared, split), []
    with start_ranks(recipe) as hardware:
        template = load_template(recipe)
        for model in models:
            with start_rollouts(recipe, str(model), template, hardware, model) as rollouts:
                episodes = rollouts.submit([eval_job(task, recipe) for task in tasks]).result()
            attempts = [TrialResult("test", *each) for each in zip(tasks, episodes, strict=True)]
            results.append(summarise(attempts, recipe).as_dict())
    return results


def _tasks(prepared: Path, split: Split) -> list[Task]:
    return [read_task(Path(path)) for path in read_record(prepared)["splits"][split]]


def _processor(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
