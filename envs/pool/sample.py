"""A few of a recipe's training tasks, for a look before the run."""

import random
from pathlib import Path

from ..tasks.read import read_task
from ..tasks.task import Task
from ..tasks.write import Draft, write_task
from .sources import Sources


def sample_tasks(sources: Sources, count: int, seed: int, folder: Path) -> list[Task]:
    """Up to `count`, each as likely as any other. Built-in ones are written under `folder`."""
    every: list[Task | Draft] = [*sources.tasks["train"], *sources.drafts.get("train", ())]
    chosen = random.Random(seed).sample(every, min(count, len(every)))
    return [read_task(write_task(each, folder)) if isinstance(each, Draft) else each for each in chosen]
