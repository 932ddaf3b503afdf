"""What a run will make of its tasks, found without a model and without starting a sandbox."""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ...envs.gate.admission import runs_unprepared
from ...envs.gate.gate import REPEATS
from ...envs.pool.sources import HELD_OUT_LINEAGE, Sources
from ...envs.runtime.engines import docker_problem
from ...envs.runtime.images.failures import kept_s
from ...envs.runtime.images.prepare import last_failure
from ...envs.runtime.images.store import store_folder
from ...envs.sandbox.cache import TaskCache
from ...envs.sandbox.choice import choose, needs_preparing
from ...envs.tasks.read import Broken
from ...envs.tasks.task import Split, Task
from ..run.branch import agrees, starting_point
from ..run.places import read_places
from ..run.trained_on import carried_by
from .splits import NOT_IN_RUN, TRAINED_ON, Splits, choose_splits

_OVERLAP = "overlap a held-out task"
_AUDITS = f"audits/{REPEATS}"
NO_SANDBOX = "have no sandbox here"
_CAUSES = {TRAINED_ON: "were trained on by the starting model", NOT_IN_RUN: "are not part of the run that is resumed"}


@dataclass
class TaskPreview:
    counts: Counter[Split] = field(default_factory=Counter)
    """Of the tasks that are not known to be unusable."""
    unprepared: Counter[Split] = field(default_factory=Counter)
    """How many of those the run has yet to prepare."""
    suites: dict[str, int] = field(default_factory=dict)
    families: int = 0
    skipped: list[tuple[str, Broken]] = field(default_factory=list)
    """Each with its kind of cause."""


def split_tasks(recipe: Recipe, sources: Sources, folder: Path, resumed: bool) -> Splits:
    """Built-in tasks are written under `folder`."""
    model, earlier = starting_point(recipe)
    earlier = read_places(Path(recipe.run.dir).expanduser()) if resumed else earlier
    return choose_splits(recipe, sources, sources.write(folder), carried_by(model, recipe.model), earlier, resumed)


def preview(recipe: Recipe, sources: Sources) -> TaskPreview:
    if not any(sources.tasks.values()) and not carried_by(starting_point(recipe)[0], recipe.model):
        return TaskPreview(Counter(sources.counts()), families=len(sources.families))  # built-in splits cannot overlap
    run, found = Path(recipe.run.dir).expanduser(), TaskPreview()
    resumed = (run / "summary.json").exists() and agrees(run, recipe, "tasks")
    with tempfile.TemporaryDirectory() as folder:
        splits = split_tasks(recipe, sources, Path(folder), resumed)
        found.skipped += [(_OVERLAP if HELD_OUT_LINEAGE in b.reason else "cannot be read", b) for b in sources.broken]
        found.skipped += [(_CAUSES.get(each.reason, _OVERLAP), each) for each in splits.left_out]
        usable: dict[str, Task] = {}
        for split, tasks in (("train", splits.train), *splits.held_out.items()):
            for task in tasks:
                unprepared = needs_preparing(task, recipe.sandboxes)
                if obstacle := _obstacle(task, recipe.sandboxes, unprepared):
                    found.skipped.append((obstacle[0], Broken(task.name, obstacle[1])))
                else:
                    usable[task.name] = task
                    found.counts[split] += 1
                    found.unprepared[split] += unprepared
    found.suites = {name: len(usable.keys() & set(tasks)) for name, tasks in sources.suites.items()}
    found.families = len({task.family for task in splits.train if task.name in usable})
    return found


def can_build_images(config: SandboxConfig) -> bool:
    return bool(shutil.which("buildah") or shutil.which("podman")) or not docker_problem(config)


def _obstacle(task: Task, config: SandboxConfig, unprepared: bool) -> tuple[str, str] | None:
    """The kind of cause for which the run would skip it, and the reason."""
    if unprepared and not runs_unprepared(task, config):
        if (failure := last_failure(task, config)) and kept_s(failure):  # a passing fault is tried again
            return "failed to build before", failure
        if not can_build_images(config):
            return NO_SANDBOX, "it needs an image, and there is no Docker, Buildah or Podman to build it"
        return None
    try:
        choose(task, config)
    except UserError as error:
        return NO_SANDBOX, str(error)
    if (store_folder(config) / _AUDITS).is_dir():  # asking reads all of the task's files
        kept = TaskCache(task.bare, config, _AUDITS).recall()
        if kept and not kept["ok"]:
            return "were rejected by the gate before", kept["reason"]
    return None
