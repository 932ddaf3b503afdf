"""A folder of rigged tasks: a copy of each, unchanged, with its wrappers beside it."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...digests import digest
from ...storage import atomically, read_record, write_record
from ...tasks.stack import write_stack
from ...tasks.task import Task
from .rigger import Case


def keep(case: Case, folder: Path) -> Task:
    """The record comes last, so a task that has one is whole."""
    task = case.task
    # It keeps its own folder's name, which is also its default name and lineage.
    place = (folder if task.copy_number == 1 else folder / f"copy-{task.copy_number}") / task.path.name
    if place.exists() and replace(task, path=place).key != task.key:  # another task's folder has that name
        place = folder / digest(task.name)[:8] / task.path.name
    write_stack(task, place)
    with atomically(place) as draft:
        shutil.copytree(task.path, draft, symlinks=True)
    write_record(_record(task, folder), case.record())
    return replace(task, path=place)


def kept_record(task: Task, folder: Path) -> dict[str, Any] | None:
    """None if it is still to be rigged."""
    return read_record(path) if (path := _record(task, folder)).exists() else None


def _record(task: Task, folder: Path) -> Path:
    return folder / ".cases" / f"{digest(task.name, task.key)}.json"
