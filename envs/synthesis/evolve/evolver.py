"""Takes lineages through generations. Each tries the directions in turn, and ends when all have failed."""

import asyncio
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ....configs.growth import Direction
from ....configs.schema import Recipe
from ...concurrency import sandboxes_at_once, together
from ...dedup.overlap import Overlap
from ...gate.gate import REPEATS, gate
from ...llm.client import open_author
from ...llm.openai_api import RequestFailed
from ...seeds import derive_seed
from ...tasks.task import Task
from ..records import EvolutionRecord, Try
from .authored import Authored
from .builtin import phrasing_of, recompose
from .validator import CandidateValidator, Child, Rejected

NEEDS_AUTHOR = "it is not a built-in task, so it needs an author: give --author URL, or author.url in the recipe"


@dataclass(frozen=True)
class EvolutionResult:
    """What came of evolving one task by one generation."""

    parent: str
    tries: tuple[Try, ...] = ()
    child: Child | None = None
    obstacle: str = ""
    """Why there is no child, if that is no fault of the directions. A later try may then do better."""

    def record(self) -> dict[str, object]:
        child = self.child.task.name if self.child else None
        return EvolutionRecord(parent=self.parent, child=child, tries=self.tries, obstacle=self.obstacle).as_dict()


class Evolver:
    """With an author, the author evolves every task. It serves one event loop."""

    def __init__(self, recipe: Recipe, out: Path, overlap: Overlap) -> None:
        self._config, self._seed, self.author = recipe.evolve, recipe.run.seed, open_author(recipe)
        self._validator = CandidateValidator(out, recipe.sandboxes, overlap)
        self._slots = asyncio.Semaphore(max(sandboxes_at_once(), recipe.author.concurrency if recipe.author else 0))

    def know(self, tasks: Iterable[Task]) -> None:
        """No child may nearly repeat one of these."""
        for task in tasks:
            self._validator.duplicates.add(task)

    def can_evolve(self, task: Task) -> bool:
        return bool(self.author) or phrasing_of(task) is not None

    async def evolve(self, leaves: Iterable[tuple[Task, int]], on_result: Callable[[EvolutionResult], None]) -> None:
        """Takes each task through so many generations. After a MachineError, the children so far are whole."""

        async def lineage(task: Task, generations: int) -> None:
            for number in range(min(generations, self._config.max_generation - task.generation)):
                async with self._slots:
                    result = await self._next(task.bare, proven=number > 0)
                on_result(result)
                if not result.child:
                    return
                task = result.child.task

        await together(lineage(*leaf) for leaf in leaves)

    async def _next(self, parent: Task, proven: bool) -> EvolutionResult:
        if obstacle := "" if proven else await self._obstacle(parent):
            return EvolutionResult(parent.name, obstacle=obstacle)
        seed = derive_seed(self._seed, "evolve", parent.name)
        directions = list(dict.fromkeys(self._config.directions))
        random.Random(seed).shuffle(directions)
        tries: list[Try] = []
        for direction in directions:
            try:
                child = await self._child(parent, direction, derive_seed(seed, direction))
                return EvolutionResult(parent.name, (*tries, Try(direction)), child)
            except (Rejected, RequestFailed) as failure:
                tries.append(Try(direction, str(failure)))
                obstacle = str(failure) if isinstance(failure, RequestFailed) else obstacle
        return EvolutionResult(parent.name, tuple(tries), obstacle=obstacle)

    async def _obstacle(self, parent: Task) -> str:
        if not self.can_evolve(parent):
            return NEEDS_AUTHOR
        if not parent.has_reference:
            return "it has no reference solution; add solution/solve.sh"
        admission = await gate(parent, self._validator.config, 0 if parent.composition else REPEATS)
        return "" if admission.ok else f"the gate rejects it: {admission.reason}"

    async def _child(self, parent: Task, direction: Direction, seed: int) -> Child:
        if self.author:
            return await Authored(parent, direction, self._config, seed, self.author, self._validator).child()
        return await recompose(parent, direction, self._config.effort, seed, self._validator)
