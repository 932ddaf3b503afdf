"""Where a child grows, and what it must pass before it joins the pool."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from ....configs.errors import UserError
from ....configs.growth import Direction
from ....configs.sandbox import SandboxConfig
from ....configs.text import read_text
from ...dedup.overlap import Overlap
from ...digests import digest
from ...gate.gate import gate, play
from ...storage import FORMAT_VERSION
from ...tasks.read import read_task
from ...tasks.task import Task
from .duplicates import Duplicates

_GENERATED = ("steps", "seed", "hints")  # these describe a built-in parent, and not what an author made of it


class Rejected(Exception):
    """One try at a child has failed. The message says why, to the author and to the user."""


@dataclass(frozen=True)
class Child:
    task: Task
    checks: int


class CandidateValidator:
    def __init__(self, out: Path, config: SandboxConfig, overlap: Overlap) -> None:
        self.out, self.config, self._overlap = out, config, overlap
        self.duplicates = Duplicates()

    @contextmanager
    def staging(self, parent: Task) -> Iterator[Path]:
        """A path for the child's folder. It is hidden from readers of the pool, and removed unless it is kept."""
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", parent.lineage).strip("-")[:80] or "task"
        folder = self.out / ".work" / f"{stem}-g{parent.generation + 1}-{digest(parent.name, parent.key)[:6]}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    async def examine(self, folder: Path, parent: Task) -> Child:
        """Raises Rejected. The cheap tests come first."""
        try:
            child = read_task(folder)
            self._refuse_copies(child)
            if not child.has_reference:
                raise Rejected("it has no reference solution")
            solutions = zip(child.steps, parent.steps, strict=True)
            stale = replace(child, steps=tuple(replace(step, solution=old.solution) for step, old in solutions))
            if (await play(stale, self.config, reference=True))[0].success:
                raise Rejected("it is no real change: its parent's reference solution passes it")
        except UserError as error:
            raise Rejected(self._portable(str(error), folder)) from error
        if not (admission := await gate(child, self.config)).ok:
            raise Rejected(f"the gate rejects it: {self._portable(admission.reason, folder)}")
        return Child(child, admission.checks)

    def keep(self, child: Child) -> Child:
        self._refuse_copies(child.task)  # again, since others have been kept meanwhile
        if not (place := self.out / child.task.path.name).exists():
            child.task.path.rename(place)
        self.duplicates.add(task := read_task(place))
        return Child(task, child.checks)

    def _refuse_copies(self, child: Task) -> None:
        if twin := self.duplicates.of(child):
            raise Rejected(f"it is a near-duplicate of {twin}")
        if reason := self._overlap.of_task(child):
            raise Rejected(reason)

    def _portable(self, reason: str, folder: Path) -> str:
        """The author is not told this machine's paths, which would also defeat its cache."""
        return reason.replace(f"{folder}/", "").replace(str(folder), "the task")


def descent(parent: Task, direction: Direction) -> dict[str, Any]:
    """A child's metadata."""
    line = {"family": parent.family, "lineage": parent.lineage, "generation": parent.generation + 1}
    return {**line, "origin": "evolved", "parent": parent.name, "direction": direction}


def copy_as_child(parent: Task, folder: Path, metadata: Mapping[str, Any]) -> None:
    shutil.copytree(parent.path, folder, symlinks=True)
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o200)  # the parent may be in a read-only folder
    manifest: Any = tomlkit.parse(read_text(folder / "task.toml")).unwrap()
    if "/" in (name := str(manifest.get("task", {}).get("name", ""))):
        manifest["task"]["name"] = f"{name.partition('/')[0]}/{folder.name}"
    else:
        manifest.pop("task", None)
    kept = {key: value for key, value in manifest.get("metadata", {}).items() if key not in _GENERATED}
    manifest["metadata"] = {**kept, "termrise_format": FORMAT_VERSION, **metadata}
    (folder / "task.toml").unlink()
    (folder / "task.toml").write_text(tomlkit.dumps(manifest), encoding="utf-8")
