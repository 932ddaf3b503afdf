"""The folder that `tasks evolve` fills. The children in it are its state, so the same command resumes."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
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
from ...storage import read_record, write_record
from ...tasks.read import read_tasks, refuse_inside
from ...tasks.task import Task
from .evolver import NEEDS_AUTHOR, EvolutionResult, Evolver


@dataclass(frozen=True)
class Line:
    """A given task, its descendants in order, and the record of each try to have a child."""

    root: Task
    children: list[Task]
    results: list[dict[str, Any]]

    @property
    def ending(self) -> str:
        """Why it stopped short, if it did."""
        if not self.results or self.results[-1]["child"]:
            return ""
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
        self.evolver = Evolver(recipe, self.out, Overlap(held_out, recipe.tasks.overlap_words))

    def run(self, tasks: Sequence[Task], generations: int, progress: Progress) -> list[Line]:
        """Each task that is not another's parent gets `generations` descendants."""
        given = [task for task in tasks if not task.path.is_relative_to(self.out)] or list(tasks)
        parents = {(task.parent, task.generation - 1) for task in given}
        roots = [task for task in given if (task.name, task.generation) not in parents]
        if not any(map(self.evolver.can_evolve, roots)):
            raise UserError(f"{roots[0].path}: {NEEDS_AUTHOR}")
        refuse_inside(self.out, tasks)
        with claimed(self.out, "evolution", "--out"):
            if (self.out / "evolution.json").exists():
                read_record(self.out / "evolution.json")
            write_record(self.out / "evolution.json", {})
            lines = self._lines(roots)
            self.evolver.know([*tasks, *(child for line in lines for child in line.children)])
            due = [
                ([line.root, *line.children][-1], generations - len(line.children))
                for line in lines
                if not line.ending or not self._settled(line.results[-1])
            ]
            with progress("evolve", sum(max(0, count) for _, count in due)) as advance:

                def on_result(result: EvolutionResult) -> None:
                    write_record(self._record(result.parent), {**result.record(), "settings": self._settings()})
                    advance()

                try:
                    run_all([self.evolver.evolve(due, on_result)])
                finally:
                    shutil.rmtree(self.out / ".work", ignore_errors=True)
            return self._lines(roots)

    def _lines(self, roots: Sequence[Task]) -> list[Line]:
        child_of = {task.parent: task for task in read_tasks([self.out])[0]}
        lines = []
        for root in roots:
            tasks = [root]
            while (child := child_of.get(tasks[-1].name)) and child.generation > tasks[-1].generation:
                tasks.append(child)
            results = [read_record(path) for task in tasks if (path := self._record(task.name)).exists()]
            # A kill can fall between a child and its record, and a user may remove a child.
            results = [result for result in results if bool(result["child"]) == (result["parent"] != tasks[-1].name)]
            lines.append(Line(root, tasks[1:], results))
        return lines

    def _settled(self, result: dict[str, Any]) -> bool:
        """Whether trying again would only repeat the failure."""
        return not result["obstacle"] and result["settings"] == self._settings()

    def _settings(self) -> str:
        return digest(self._recipe.model_dump_json(include={"evolve", "author", "sandbox"}), self._recipe.run.seed)

    def _record(self, parent: str) -> Path:
        return self.out / ".births" / f"{digest(parent)}.json"
