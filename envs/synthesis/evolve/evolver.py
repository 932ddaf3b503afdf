"""Takes lineages through generations. Each tries the directions in turn, and ends when all have failed."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....configs.errors import SandboxError, UserError
from ....configs.growth import Direction
from ....configs.schema import Recipe
from ...concurrency import sandboxes_at_once, together
from ...dedup.overlap import Overlap
from ...gate.gate import gate
from ...llm.client import metered, open_author
from ...llm.openai_api import RequestFailed
from ...prompts import prompt
from ...seeds import derive_seed
from ...tasks.task import Task
from ..author.agent import Author, Rejected
from ..author.editor import TaskEditor
from ..author.files import cut
from ..records import EvolutionRecord, Try
from .adopt import adopt
from .authored import Authored, Judgement
from .builtin import phrasing_of, recompose
from .roots import Measured
from .validator import CandidateValidator, Child

# Tasks come in more shapes than any code foresees, and one must not end the work on hundreds.
_OF_ONE_TASK = (Rejected, RequestFailed, UserError, SandboxError, OSError, ValueError, LookupError, TypeError)
NEEDS_AUTHOR = "it is not a built-in task, so it needs an author: give --author URL, or author.url in the recipe"


@dataclass(frozen=True)
class EvolutionResult:
    """What came of evolving one task by one generation."""

    parent: str
    tries: tuple[Try, ...] = ()
    child: Child | None = None
    obstacle: str = ""
    """Why there is no child, if that is no fault of the directions. A later try may then do better."""
    cost: Mapping[str, int] = field(default_factory=dict)

    def record(self) -> dict[str, object]:
        child = self.child.task.name if self.child else None
        more: dict[str, Any] = {**self.cost, **(self.child.facts if self.child else {})}
        return EvolutionRecord(
            parent=self.parent, child=child, tries=self.tries, obstacle=self.obstacle, **more
        ).as_dict()


class Evolver:
    """With an author, the author evolves every task. It serves one event loop."""

    def __init__(self, recipe: Recipe, out: Path, overlap: Overlap) -> None:
        self._config, self._seed, self.author = recipe.evolve, recipe.run.seed, open_author(recipe)
        self._validator = CandidateValidator(out, recipe.sandboxes, overlap)
        self._slots = asyncio.Semaphore(max(sandboxes_at_once(), recipe.author.concurrency if recipe.author else 0))
        self.measured: dict[str, Measured] = {}
        """By task, a model's attempts. A pass among them becomes the reference of a task that has none."""

    def know(self, tasks: Iterable[Task]) -> None:
        """No child may nearly repeat one of these."""
        for task in tasks:
            self._validator.duplicates.add(task)

    def can_evolve(self, task: Task) -> bool:
        return bool(self.author) or phrasing_of(task) is not None

    async def evolve(self, leaves: Iterable[tuple[Task, int]], on_result: Callable[[EvolutionResult], None]) -> None:
        """Takes each task through so many generations. After a MachineError, the children so far are whole."""

        async def lineage(task: Task, generations: int) -> None:
            child = None
            for _ in range(min(generations, self._config.max_generation - task.generation)):
                async with self._turn():
                    result = await self._next(task.bare, child)
                on_result(result)
                if not (child := result.child):
                    return
                task = child.task

        await together(lineage(*leaf) for leaf in leaves)

    async def why_unfit(self, task: Task) -> str:
        """Why a task cannot be a root, or nothing. It needs a reference, the gate, and the author's approval."""
        async with self._turn():
            try:
                with self._validator.staging(task, "parents") as folder:
                    source = await self._source(task.bare, folder)
                    if not self.author:
                        return ""
                    author = self._author(task)
                    tools = TaskEditor(source.task, author.sandbox)
                    judgement = await author.work(prompt("evolve/root"), tools, Judgement)
                    return "" if judgement.accept else f"it fails the rubric: {judgement.reason[:500]}"
            except _OF_ONE_TASK as error:
                return str(error)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """A mistake in the author's settings is raised here, so that it is not taken for one task's."""
        async with self._slots:
            if self.author:
                await self.author.reach()
            yield

    async def _next(self, parent: Task, proven: Child | None) -> EvolutionResult:
        """`proven` is the parent, if it has only just been admitted."""
        seed = derive_seed(self._seed, "evolve", parent.name)
        directions = list(dict.fromkeys(self._config.directions))
        if self._config.shuffle:
            random.Random(seed).shuffle(directions)
        tries, child, obstacle = list[Try](), None, ""
        with metered() as cost, self._validator.staging(parent, "parents") as folder:
            try:
                source = proven or await self._source(parent, folder)
                for direction in directions:
                    try:
                        child = await self._child(parent, source, direction, derive_seed(seed, direction))
                        tries, obstacle = [*tries, Try(direction)], ""
                        break
                    except (Rejected, RequestFailed) as failure:
                        tries.append(Try(direction, cut(str(failure), 1000)))
                        obstacle = str(failure) if isinstance(failure, RequestFailed) else obstacle
            except _OF_ONE_TASK as error:
                obstacle = cut(str(error), 1000) or type(error).__name__
        return EvolutionResult(parent.name, tuple(tries), child, obstacle, cost if self.author else {})

    async def _source(self, parent: Task, folder: Path) -> Child:
        """Raises Rejected."""
        if self.author:
            return await adopt(parent, folder, self._author(parent), self.measured.get(parent.name, Measured()).passing)
        if not self.can_evolve(parent):
            raise Rejected(NEEDS_AUTHOR)
        if not (admission := await gate(parent, self._validator.config, 0)).ok:
            raise Rejected(f"the gate rejects it: {admission.reason}")
        return Child(parent, admission.checks)

    async def _child(self, parent: Task, source: Child, direction: Direction, seed: int) -> Child:
        if self.author:
            author = self._author(parent).reseeded(direction)
            return await Authored(parent, source, direction, self._config, author, self._validator).child()
        return await recompose(parent, direction, self._config.effort, seed, self._validator)

    def _author(self, task: Task) -> Author:
        assert self.author
        return Author(self.author, self._validator.config, derive_seed(self._seed, "evolve", task.name))
