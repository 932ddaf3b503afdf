"""Finds task directories, and reads each in its own format."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...configs.errors import UserError
from ...configs.text import MAX_DEPTH
from .harbor_format import read_harbor
from .stack import with_stack
from .task import Task
from .tb1_format import read_tb1

MAX_FILES = 100_000


@dataclass(frozen=True)
class Broken:
    """A directory that is meant as a task and cannot be read."""

    name: str
    reason: str


def read_tasks(folders: Sequence[Path], taken: Collection[str] = ()) -> tuple[list[Task], list[Broken]]:
    """Every task at or below the folders, each under a name of its own that is not in `taken`."""
    tasks: dict[str, Task] = {}
    broken = []
    seen = set()
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder; give a Harbor task directory, or a folder of them")
        for path in _task_directories(folder):
            if path in seen:
                continue
            seen.add(path)
            try:
                task = read_task(path)
            except UserError as error:
                broken.append(Broken(path.name, str(error)))
                continue
            name, copies = task.name, 1
            while name in tasks or name in taken:
                copies += 1
                name = f"{task.name}~{copies}"
            tasks[name] = replace(task, name=name, copy_number=copies)
    return list(tasks.values()), broken


def read_task(path: Path) -> Task:
    path = path.resolve()
    if not path.is_dir():
        raise UserError(f"{path}: no such folder; give a Harbor task directory")
    _check_files(path)
    if (path / "task.toml").exists():
        return with_stack(read_harbor(path))
    if (path / "task.yaml").exists():
        return with_stack(read_tb1(path))
    raise UserError(f"{path}: has no task.toml; a Harbor task needs one, even if it is empty")


def _task_directories(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, children, files in os.walk(root, followlinks=True):
        path = Path(folder).resolve()
        is_task = bool({"task.toml", "instruction.md", "task.yaml"}.intersection(files))
        if is_task:
            yield path
        children[:] = [] if is_task or path in visited else sorted(c for c in children if not c.startswith("."))
        visited.add(path)


def _check_files(task: Path) -> None:
    count = 0
    for folder, children, files in os.walk(task):
        if (count := count + len(children) + len(files)) > MAX_FILES:
            raise UserError(f"{task}: has over {MAX_FILES:,} files; put them in an archive or an image")
        if folder.count(os.sep) - str(task).count(os.sep) > MAX_DEPTH:
            raise UserError(f"{task}: its folders are nested too deeply; the limit is {MAX_DEPTH} levels")
        for name in children + files:
            path = os.path.join(folder, name)
            if os.path.islink(path):
                if not Path(os.path.realpath(path)).is_relative_to(task):
                    raise UserError(f"{path}: links outside the task, to {os.readlink(path)}; copy the file in instead")
            elif name in files and not os.path.isfile(path):
                raise UserError(f"{path}: is a pipe, socket or device; remove it")
