"""The ablations' own sets of tasks. Each is the same for every seed and arm."""

import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from termrise.envs.seeds import derive_seed
from termrise.envs.storage import atomically
from termrise.envs.synthesis.families.catalogue import TRAINED
from termrise.envs.synthesis.families.compose import compose
from termrise.envs.synthesis.families.generate import generate, generate_broad
from termrise.envs.synthesis.families.growth import grown
from termrise.envs.tasks.write import write_task


def _generation_0(count: int, folder: Path) -> None:
    """The first of the quickstart's test tasks."""
    for draft in generate(count, 0, "test"):
        write_task(draft, folder)


def _generations_1_to_3(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as roots:
        _generation_0(56, Path(roots))
        command = [sys.executable, "-m", "termrise.launch", "tasks", "evolve", roots, "--out", str(folder)]
        subprocess.run([*command, "--generations", "3", "--set", "evolve.effort=low"], stdout=sys.stderr, check=True)


def four_steps(count: int, seed: str, folder: Path) -> None:
    """The families in turn, each lengthened until it has four skills to apply."""
    families, attempt = list(TRAINED), 0
    for number in range(count):
        while True:
            rng = random.Random(world := derive_seed(seed, attempt := attempt + 1))
            steps = TRAINED[family := families[number % len(families)]]
            while len(steps) < 4 and (longer := grown(steps, "length")):
                steps = rng.choice(longer)[1]
            if len(steps) == 4:
                write_task(compose(family, steps, world), folder)
                break


def _mixed_lengths(folder: Path) -> None:
    """Enough that training seldom meets a task twice."""
    four_steps(448, "train", folder)
    for draft in generate(112, 0, "train"):
        write_task(draft, folder)


def _broad(folder: Path) -> None:
    """Eight of each broad family, from another seed than training's."""
    for draft in generate_broad(152, 1):
        write_task(draft, folder)


TASK_SETS: dict[str, Callable[[Path], None]] = {
    "generation-0": partial(_generation_0, 280),
    "generations-1-3": _generations_1_to_3,
    "four-steps-train": partial(four_steps, 112, "train"),
    "mixed-lengths-train": _mixed_lengths,
    "four-steps": partial(four_steps, 112, "test"),
    "broad": _broad,
}


def task_set(out: Path, name: str) -> Path:
    if not (folder := out / "tasks" / name).exists():
        with atomically(folder) as draft:
            TASK_SETS[name](draft)
    return folder
