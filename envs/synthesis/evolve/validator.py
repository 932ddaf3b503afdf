"""Where a child grows, and what it must pass before it joins the pool."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....configs.growth import Direction
from ....configs.sandbox import SandboxConfig
from ...dedup.overlap import Overlap
from ...dedup.text import words_of
from ...digests import digest
from ...tasks.read import read_task
from ...tasks.task import Task
from ..author.admission import pass_gate
from ..author.agent import Rejected
from ..author.files import changed_files, files_in, text_in
from ..author.running import load, run_tests
from .duplicates import Duplicates

_LEAST_KEPT, _LEAST_SHARED = 0.7, 0.2
_DATA = (".csv", ".json", ".jsonl", ".log", ".tsv", ".txt", ".xml")


@dataclass(frozen=True)
class Child:
    task: Task
    checks: int
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the record of its birth says of an authored child."""


class CandidateValidator:
    def __init__(self, out: Path, config: SandboxConfig, overlap: Overlap) -> None:
        self.out, self.config, self._overlap = out, config, overlap
        self.duplicates = Duplicates()

    @contextmanager
    def staging(self, parent: Task, area: str = "") -> Iterator[Path]:
        """A path for the child's folder. It is hidden from readers of the pool, and removed unless it is kept."""
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", parent.lineage).strip("-")[:80] or "task"
        folder = self.out / ".work" / area / f"{stem}-g{parent.generation + 1}-{digest(parent.name, parent.key)[:6]}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    async def examine(self, folder: Path, parent: Task) -> Child:
        """Raises Rejected. The cheap tests come first."""
        self._refuse_copies(child := await load(folder, self.config))
        if (await run_tests(child, [step.solution for step in parent.steps], self.config)).verdict.success:
            raise Rejected("it is no real change: its parent's reference solution passes it")
        return Child(child, await pass_gate(child, self.config))

    def keep(self, child: Child) -> Child:
        self._refuse_copies(child.task)  # again, since others have been kept meanwhile
        if not (place := self.out / child.task.path.name).exists():
            child.task.path.rename(place)
        self.duplicates.add(task := read_task(place))
        return replace(child, task=task)

    def _refuse_copies(self, child: Task) -> None:
        if twin := self.duplicates.of(child):
            raise Rejected(f"it is a near-duplicate: it repeats {twin}")
        if reason := self._overlap.of_task(child):
            raise Rejected(reason)


def descent(parent: Task, direction: Direction) -> dict[str, Any]:
    """A child's metadata."""
    line = {"family": parent.family, "lineage": parent.lineage, "generation": parent.generation + 1}
    return {**line, "origin": "evolved", "parent": parent.name, "direction": direction}


def refuse_easier(parent: Path, child: Path) -> None:
    """Catches without a judge a child that drops much of its parent's work, or that is another task altogether."""
    if not any(changed_files(parent, child)):
        raise Rejected("it is no real change: no file differs from its parent's")
    for part in ("solution", "tests"):
        if (now := len(_words(child, part))) < _LEAST_KEPT * (was := len(_words(parent, part))):
            raise Rejected(f"it is easier: its {part} folder has {now} words, and its parent's has {was}")
    asked = {word for word in _words(parent, "instruction.md") if len(word) > 3}
    if len(asked.intersection(_words(child, "instruction.md"))) < _LEAST_SHARED * len(asked):
        raise Rejected("it is easier, or another task: its instruction keeps almost nothing of its parent's")


def _words(folder: Path, part: str) -> list[str]:
    """Of the instruction, or of the code in a part. Comments and data can come and go."""
    files = (file for name, file in files_in(folder).items() if re.match(rf"(steps/[^/]+/)?{part}", name))
    texts = (text_in(file) or "" for file in files if file.suffix not in _DATA)
    return words_of(re.sub(r"(?m)^\s*#.*", "", "\n".join(texts)))
