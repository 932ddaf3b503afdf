"""A child's task.toml: its parent's, with its descent, and with time limits that grow with the work."""

import math
import shutil
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from ....configs.text import read_text
from ...storage import FORMAT_VERSION
from ...tasks.task import Task
from ..author.files import size_of

_GENERATED = ("steps", "seed", "hints")  # these describe a built-in parent, and not what an author made of it
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 2.0
_VERIFIER_S = 600.0


def copy_task(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, symlinks=True, dirs_exist_ok=True)
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink() and not (mode := path.stat().st_mode) & 0o200:
            path.chmod(mode | 0o200)  # the source may be in a read-only folder


def read_tables(folder: Path) -> dict[str, Any]:
    return tomllib.loads(read_text(folder / "task.toml"))


def write_tables(folder: Path, tables: Mapping[str, Any]) -> None:
    (folder / "task.toml").unlink(missing_ok=True)
    (folder / "task.toml").write_text(tomlkit.dumps(tables), encoding="utf-8")


def metadata_of(task: Task) -> dict[str, Any]:
    return read_tables(task.path).get("metadata", {}) if (task.path / "task.toml").exists() else {}


def write_child_manifest(parent: Task, folder: Path, metadata: Mapping[str, Any]) -> None:
    tables = read_tables(parent.path)
    if "/" in (name := str(tables.get("task", {}).get("name", ""))):
        tables["task"]["name"] = f"{name.partition('/')[0]}/{folder.name}"
    else:
        tables.pop("task", None)
    kept = {key: value for key, value in tables.get("metadata", {}).items() if key not in _GENERATED}
    tables["metadata"] = {**kept, "termrise_format": FORMAT_VERSION, **metadata}
    tables.setdefault("verifier", {}).setdefault("timeout_sec", _VERIFIER_S)
    for phase, part in (("agent", "solution"), ("verifier", "tests")):
        growth = min(max(_size(folder, part) / max(1, _size(parent.path, part)), _LEAST_GROWTH), _MOST_GROWTH)
        for table in (holder.get(phase, {}) for holder in (tables, *tables.get("steps", ()))):
            if "timeout_sec" in table:
                table["timeout_sec"] = float(math.ceil(round(float(table["timeout_sec"]) * growth, 6)))
    write_tables(folder, tables)


def _size(folder: Path, part: str) -> int:
    places = (folder / part, *folder.glob(f"steps/*/{part}"))
    return sum(map(size_of, places))
