"""Checks of a recipe's tasks: that they can be read, where they run, and a gate of a few."""

import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...configs.errors import UserError
from ...configs.schema import Recipe
from ...envs.gate.gate import gate_all
from ...envs.pool.sources import Sources
from ...envs.sandbox.choice import choose, needs_preparing
from ...envs.tasks.read import read_task
from ...envs.tasks.write import write_task
from ...training.data.preview import NO_SANDBOX, TaskPreview, can_build_images
from .findings import MACHINE, REJECTED, Finding

_GATED, _NAMED = 4, 5


@dataclass
class Placement:
    sandboxes: Counter[str] = field(default_factory=Counter)
    refused: list[str] = field(default_factory=list)
    """Why, for each task that no sandbox here runs."""
    unprepared: int = 0
    """How many tasks a run would prepare first."""
    waiting: int = 0
    """How many of the refused lack only a Docker engine."""


def place(recipe: Recipe, sources: Sources) -> Placement:
    """Built-in tasks all have one kind of environment, so one stands for the rest."""
    placement, drafts = Placement(), [draft for group in sources.drafts.values() for draft in group]
    in_docker = recipe.sandbox.model_copy(update={"kind": "docker"})
    with tempfile.TemporaryDirectory() as folder:
        tasks = [(task, 1) for group in sources.tasks.values() for task in group]
        for task, count in tasks + [(read_task(write_task(draft, Path(folder))), len(drafts)) for draft in drafts[:1]]:
            if needs_preparing(task, recipe.sandbox) and can_build_images(recipe.sandbox):
                placement.unprepared += count
                continue
            try:
                placement.sandboxes[choose(task, recipe.sandbox).kind] += count
            except UserError as error:
                placement.refused += [str(error)] * count
                with suppress(UserError):
                    placement.waiting += count * bool(recipe.sandbox.kind == "auto" and choose(task, in_docker))
    return placement


def tasks(found: TaskPreview, placement: Placement) -> Finding:
    counts = ", ".join(f"{count} {split}" for split, count in found.counts.items())
    where = [f"{count} in {kind}" for kind, count in placement.sandboxes.most_common()]
    where += [f"{placement.unprepared} that the run would prepare"] * bool(placement.unprepared)
    detail = f"{counts}; {', '.join(where) or 'none can run here'}".removeprefix("; ")
    left_out = [f"{item.name}: {item.reason}" for cause, item in found.skipped if cause != NO_SANDBOX]
    if not (faults := left_out + placement.refused):
        return Finding("ok", detail)
    detail += f"; {len(faults)} would be skipped:" + "".join(
        f"\n{fault}" for fault in list(dict.fromkeys(faults))[:_NAMED]
    )
    fix = "`termrise tasks check PATH` gives each task's reason, and `termrise tasks prepare PATH` builds its image"
    status = MACHINE if placement.waiting else REJECTED
    return Finding("warning" if where else "failed", detail, fix, status)


def gate(recipe: Recipe, sources: Sources) -> Finding:
    """A run skips the tasks that the gate rejects, so this fails only if none is left."""
    with tempfile.TemporaryDirectory() as folder:
        ready = [task for task in sources.tasks["train"] if not needs_preparing(task, recipe.sandbox)]
        sample = replace(sources, tasks={"train": ready}).sample(_GATED, recipe.run.seed, Path(folder))
        if not sample:  # a build can take many minutes
            return Finding("warning", "not checked, since no task is prepared", "run `termrise tasks prepare` on a few")
        admissions = gate_all(sample, recipe.sandboxes, lambda: None, generated=sources.generated)
    admitted = sum(each.ok or each.fit_unwrapped for each in admissions)
    detail = f"{admitted} of {len(admissions)} sampled training tasks are admitted"
    if not (faults := "".join(f"\n{each.name}: {each.reason}" for each in admissions if not each.ok)):
        return Finding("ok", detail)
    fix = "mend them, or leave them out; `termrise tasks check PATH` gates them all"
    return Finding("warning" if admitted else "failed", f"{detail}:{faults}", fix, REJECTED)
