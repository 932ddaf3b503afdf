"""The folder that `tasks evolve` fills. The children in it are its state, so the same command resumes."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....configs.errors import UserError
from ....configs.schema import Recipe
from ...concurrency import run_all
from ...dedup.overlap import Overlap
from ...digests import digest
from ...folders import claimed
from ...progress import Progress
from ...seeds import derive_seed
from ...storage import read_record, write_record
from ...tasks.read import read_tasks, refuse_inside
from ...tasks.rejection import why_rejected
from ...tasks.task import Task
from ..author.estimate import Estimate, estimate
from ..author.files import size_of
from ..records import BIRTHS
from .evolver import NEEDS_AUTHOR, EvolutionResult, Evolver
from .roots import Measured, select


@dataclass(frozen=True)
class Selection:
    count: int
    domains: Mapping[str, str]
    """By task."""


@dataclass(frozen=True)
class Line:
    """A given task, its descendants in order, and the record of each try to have a child."""

    root: Task
    children: list[Task]
    results: list[dict[str, Any]]
    rejected: str = ""

    @property
    def ending(self) -> str:
        """Why it stopped short, if it did."""
        if self.rejected or not self.results or self.results[-1]["child"]:
            return self.rejected
        failures = "; ".join(f"{each['direction']}: {each['failure']}" for each in self.results[-1]["tries"])
        return self.results[-1]["obstacle"] or failures


def yields(results: Sequence[dict[str, Any]]) -> dict[str, Counter[str]]:
    """By direction, how many were tried and accepted."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for each in (each for result in results for each in result["tries"]):
        counts[each["direction"]].update(tried=1, accepted=int(not each["failure"]))
    return dict(sorted(counts.items()))


class Evolution:
    def __init__(self, recipe: Recipe, out: Path, held_out: Sequence[Task]) -> None:
        self._recipe, self.out = recipe, out.expanduser().resolve()
        self._settings = digest(recipe.model_dump_json(include={"evolve", "author", "sandbox"}), recipe.run.seed)
        self.evolver = Evolver(recipe, self.out, Overlap(held_out, recipe.tasks.overlap_words))
        self.passed_over: dict[str, str] = {}
        """By name, why a selection did not take a task."""

    def estimate(self, tasks: Sequence[Task], generations: int, selection: Selection | None = None) -> Estimate:
        """Of what is left to do. Once the folder has children, it goes by what they cost."""
        lines = self._lines(self._roots(tasks))
        if selection:
            lines = sorted(lines, key=lambda line: not line.results)[: selection.count]
        due = self._due(lines, generations)
        guess = estimate((size_of(task.path), count) for task, count in due)
        results = [result for line in lines for result in line.results if result.get("tokens")]
        if not (made := sum(bool(result["child"]) for result in results)):
            return guess
        requests, tokens = (sum(result[key] for result in results) for key in ("requests", "tokens"))
        return Estimate(guess.tasks, guess.tasks * requests // made, guess.tasks * tokens // made)

    def run(
        self, tasks: Sequence[Task], generations: int, progress: Progress, selection: Selection | None = None
    ) -> list[Line]:
        """Each task that is not another's parent gets `generations` descendants, unless only some are selected."""
        roots = self._roots(tasks)
        refuse_inside(self.out, tasks)
        with claimed(self.out, "evolution", "--out"), ExitStack() as cleanup:
            if (self.out / "evolution.json").exists():
                read_record(self.out / "evolution.json")
            write_record(self.out / "evolution.json", {})
            cleanup.callback(shutil.rmtree, self.out / ".work", ignore_errors=True)

            async def work() -> list[Task]:
                chosen = await self._select(roots, selection) if selection else roots
                await self._evolve(tasks, self._lines(chosen), generations, progress)
                return chosen

            return self._lines(run_all([work()])[0])

    async def _evolve(self, tasks: Sequence[Task], lines: list[Line], generations: int, progress: Progress) -> None:
        self.evolver.know([*tasks, *(child for line in lines for child in line.children)])
        due = self._due(lines, generations)
        with progress("evolve", sum(count for _, count in due)) as advance:

            def on_result(result: EvolutionResult) -> None:
                write_record(self._record(result.parent), {**result.record(), "settings": self._settings})
                advance()

            await self.evolver.evolve(due, on_result)

    async def _select(self, roots: Sequence[Task], selection: Selection) -> list[Task]:
        measured = self.evolver.measured

        async def why_unfit(task: Task) -> str:
            if self._record(task.name).exists():  # it was selected before
                return ""
            too_easy = measured and measured.get(task.name, Measured()).why_too_easy(self._recipe.evolve)
            return too_easy or await self.evolver.why_unfit(task)

        order = sorted(roots, key=lambda task: derive_seed(self._recipe.run.seed, task.name))
        chosen, self.passed_over = await select(order, selection.domains, selection.count, why_unfit)
        return sorted(chosen, key=lambda task: task.name)

    def _roots(self, tasks: Sequence[Task]) -> list[Task]:
        given = [task for task in tasks if not task.path.is_relative_to(self.out)] or list(tasks)
        parents = {(task.parent, task.generation - 1) for task in given}
        roots = [task for task in given if (task.name, task.generation) not in parents]
        if not any(map(self.evolver.can_evolve, roots)):
            raise UserError(f"{roots[0].path}: {NEEDS_AUTHOR}")
        return roots

    def _due(self, lines: Sequence[Line], generations: int) -> list[tuple[Task, int]]:
        """Each lineage's last task, and how many generations it lacks."""
        open_ = (line for line in lines if not line.rejected and not (line.ending and self._settled(line.results[-1])))
        return [([line.root, *line.children][-1], max(0, generations - len(line.children))) for line in open_]

    def _lines(self, roots: Sequence[Task]) -> list[Line]:
        child_of = {task.parent: task for task in read_tasks([self.out])[0]} if self.out.is_dir() else {}
        lines = []
        for root in roots:
            tasks, rejected = [root], ""
            while (child := child_of.get(tasks[-1].name)) and child.generation > tasks[-1].generation:
                if reason := why_rejected(child):
                    rejected = f"{child.name} is rejected: {reason}"
                    break
                tasks.append(child)
            results = [read_record(path) for task in tasks if (path := self._record(task.name)).exists()]
            # A kill can fall between a child and its record, and a user may remove a child.
            results = [result for result in results if bool(result["child"]) == (result["parent"] != tasks[-1].name)]
            # The differences are for the report, and would be most of the memory.
            lines.append(Line(root, tasks[1:], [{**result, "difference": ""} for result in results], rejected))
        return lines

    def _settled(self, result: dict[str, Any]) -> bool:
        """Whether trying again would only repeat the failure."""
        return not result["obstacle"] and result["settings"] == self._settings

    def _record(self, parent: str) -> Path:
        return self.out / BIRTHS / f"{digest(parent)}.json"
