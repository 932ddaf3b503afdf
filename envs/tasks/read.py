"""Finds task directories, and reads each in its own format."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...configs.errors import UserError
from ...configs.text import MAX_DEPTH
from .harbor_format import read_harbor
from .stack import with_stack
from .task import Task
from .tb1_format import read_tb1

MAX_FILES = 100_000
MARKERS = frozenset({"task.toml", "instruction.md", "task.yaml"})
_PARTS = frozenset({"environment", "tests", "solution", "steps"})


@dataclass(frozen=True)
class Broken:
    """A directory that is meant as a task and cannot be read."""

    name: str
    reason: str


Found = Task | Broken | Path
"""A path is that of a Parquet file, outside any task, which may hold tasks."""


def read_tasks(folders: Sequence[Path]) -> tuple[list[Task], list[Broken]]:
    """Every task at or below the folders, each under a name of its own."""
    visited: set[str] = set()
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder; give a Harbor task directory, or a folder of them")
    return with_unique_names([item for folder in folders for item in search(folder, visited)])


def with_unique_names(found: Iterable[Found], taken: Collection[str] = ()) -> tuple[list[Task], list[Broken]]:
    """The second task of a name becomes NAME~2, and so on. None gets a name in `taken`."""
    tasks: dict[str, Task] = {}
    broken = []
    for item in found:
        if isinstance(item, Broken):
            broken.append(item)
        elif isinstance(item, Task):
            name, copies = item.name, 1
            while name in tasks or name in taken:
                copies += 1
                name = f"{item.name}~{copies}"
            tasks[name] = replace(item, name=name, copy_number=copies) if copies > 1 else item
    return list(tasks.values()), broken


def search(folder: Path, visited: set[str], depth: int = 0) -> Iterator[Found]:
    """What is at or below `folder`, less the folders in `visited`, to which it adds."""
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    path = Path(real)
    if depth > MAX_DEPTH:
        yield Broken(path.name, f"{path}: is nested too deeply; the limit is {MAX_DEPTH} levels")
        return
    try:
        with os.scandir(real) as entries:
            is_folder = {entry.name: os.path.isdir(entry) for entry in entries if not entry.name.startswith(".")}
    except OSError as error:
        yield Broken(path.name, f"{path}: cannot be read: {error.strerror}")
        return
    folders = {name for name in is_folder if is_folder[name]}
    files = is_folder.keys() - folders

    def below(names: set[str]) -> Iterator[Found]:
        yield from (path / name for name in sorted(files) if name.lower().endswith(".parquet"))
        yield from (item for name in sorted(names) for item in search(path / name, visited, depth + 1))

    if not files & MARKERS and not ({"environment", "tests"} <= folders and (path / "tests/test.sh").exists()):
        yield from below(folders)
        return
    try:
        yield read_task(path)
    except UserError as error:  # a task's file may have strayed into a folder of tasks, and must not hide them
        found = list(below(folders - _PARTS))
        if folders & _PARTS or all(isinstance(item, Path) for item in found):
            yield Broken(path.name, str(error))
        yield from found


def read_task(path: Path) -> Task:
    path = path.resolve()
    if not path.is_dir():
        raise UserError(f"{path}: no such folder; give a Harbor task directory")
    reader = read_harbor if (path / "task.toml").exists() else read_tb1 if (path / "task.yaml").exists() else None
    if not reader:
        raise UserError(f"{path}: has no task.toml; a Harbor task needs one, even if it is empty")
    try:
        _check_files(path)
        return with_stack(reader(path))
    except OSError as error:
        raise UserError(f"{error.filename or path}: cannot be read: {error.strerror}") from error


def _check_files(task: Path) -> None:
    count, ahead = 0, [(str(task), 0)]
    while ahead:
        folder, depth = ahead.pop()
        if depth > MAX_DEPTH:
            raise UserError(f"{task}: its folders are nested too deeply; the limit is {MAX_DEPTH} levels")
        with os.scandir(folder) as entries:
            for entry in entries:
                if (count := count + 1) > MAX_FILES:
                    raise UserError(f"{task}: has over {MAX_FILES:,} files; put them in an archive or an image")
                if entry.is_symlink():
                    if not Path(os.path.realpath(entry)).is_relative_to(task):
                        target = os.readlink(entry)
                        raise UserError(f"{entry.path}: links outside the task, to {target}; copy the file in instead")
                elif entry.is_dir():
                    ahead.append((entry.path, depth + 1))
                elif not entry.is_file():
                    raise UserError(f"{entry.path}: is a pipe, socket or device; remove it")


def refuse_inside(out: Path, tasks: Iterable[Task]) -> None:
    if holder := next((task for task in tasks if out.is_relative_to(task.path)), None):
        raise UserError(f"--out: {out} is inside the task {holder.name}; choose a folder beside it")
