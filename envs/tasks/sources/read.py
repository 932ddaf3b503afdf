"""Reads the tasks of any source, and selects among them."""

import logging
import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ....configs.errors import UserError
from ..read import Broken, Found, search, with_unique_names
from ..rejection import why_rejected
from ..task import Task
from .locate import locate
from .parquet import NotTasks, read_parquet
from .registry import REGISTRY_SOURCE, locate_in_registry

_log = logging.getLogger(__name__)


def read_source(
    source: str, store: Path, taken: Collection[str] = (), split: str = ""
) -> tuple[list[Task], list[Broken]]:
    """Each task has a name of its own that is not in `taken`. `split` is preferred, of a Hub dataset with several."""
    return read_together([source], store, taken, split)


def read_together(
    sources: Sequence[str], store: Path, taken: Collection[str] = (), split: str = "", rejected: bool = False
) -> tuple[list[Task], list[Broken]]:
    """What two sources hold is read once. Tasks that are `rejected` are left out, unless they are asked for."""
    visited: set[str] = set()
    found = [item for source in sources for item in _found(source, store, split, visited)]
    tasks, broken = with_unique_names(found, taken)
    reasons = {task.name: reason for task in tasks if not rejected and (reason := why_rejected(task))}
    if reasons:
        _log.warning("%d rejected tasks are left out, such as %s: %s", len(reasons), *min(reasons.items()))
    return [task for task in tasks if task.name not in reasons], broken


def select(
    tasks: Sequence[Task], broken: Sequence[Broken], include: Sequence[str], exclude: Sequence[str], prefix: str
) -> tuple[list[Task], list[Broken]]:
    """`prefix` stands before "include" and "exclude" where the user gave them."""
    items: list[Task | Broken] = [*tasks, *broken]
    for key, patterns in (("include", include), ("exclude", exclude)):
        for pattern in (pattern for pattern in patterns if not any(_matches(item, pattern) for item in items)):
            examples = f"; they have names such as {', '.join(item.name for item in items[:3])}" if items else ""
            if key == "include":
                raise UserError(f'{prefix}{key}: "{pattern}" matches no task{examples}')
            _log.warning('%s%s: "%s" matches no task%s', prefix, key, pattern, examples)
    kept = [item for item in items if not include or any(_matches(item, pattern) for pattern in include)]
    kept = [item for item in kept if not any(_matches(item, pattern) for pattern in exclude)]
    if items and not kept:
        raise UserError(f"{prefix}exclude: it leaves none of the {len(items)} tasks; make its patterns narrower")
    return [item for item in kept if isinstance(item, Task)], [item for item in kept if isinstance(item, Broken)]


def _matches(item: Task | Broken, pattern: str) -> bool:
    """By its name, or by as much of the end of its path as the pattern has parts."""
    pattern = pattern.removeprefix("./").rstrip("/")
    ending = item.path.parts[-1 - pattern.count("/") :] if isinstance(item, Task) else (item.name,)
    return any(name == pattern or fnmatchcase(name, pattern) for name in (item.name, "/".join(ending)))


def _found(source: str, store: Path, split: str, visited: set[str]) -> list[Found]:
    places: Sequence[Path | Broken]
    if not os.path.exists(source) and (registered := REGISTRY_SOURCE.fullmatch(source)):
        places = locate_in_registry(registered, store)
    elif not (places := locate(source, store, split)):
        raise UserError(
            f"{source}: no such folder; give a folder of Harbor tasks, a Parquet file, a git URL, "
            "a Hub dataset as hf://datasets/ORG/NAME, or one of Harbor's as NAME@VERSION"
        )
    found: list[Found] = []
    for place in places:
        found += search(place, visited) if isinstance(place, Path) and place.is_dir() else [place]
    # Some datasets publish each task twice, as a folder and in a table.
    plain = {(item.path.name, item.instruction) for item in found if isinstance(item, Task)}
    unpacked: list[Found] = []
    other_tables: list[Found] = []
    for table in (item for item in found if isinstance(item, Path) and os.path.realpath(item) not in visited):
        visited.add(os.path.realpath(table))
        try:
            unpacked += read_parquet(table.absolute(), store)
        except UserError as error:
            (other_tables if isinstance(error, NotTasks) else unpacked).append(Broken(table.name, str(error)))
    found = [item for item in found if not isinstance(item, Path)]
    found += [
        item for item in unpacked if not isinstance(item, Task) or (item.path.name, item.instruction) not in plain
    ]
    return found or [*other_tables]
