"""Finds what a task or a text has in common with the tasks that are held out."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..tasks.task import Task

_BOILERPLATE = 3  # so many held-out lineages with one run of words show it to be a preamble, and no task's own


def runs_of_words(text: str, length: int) -> set[str]:
    words = re.findall(r"\w+", text.lower())
    return {" ".join(words[start : start + length]) for start in range(len(words) - length + 1)}


def related(task: Task, other: Task) -> bool:
    """For two tasks of one lineage. Unrelated tasks can have the same folder name, and so the same default."""
    return bool(task.own_lineage or other.own_lineage) or task.instruction == other.instruction


class Overlap:
    def __init__(self, held_out: Sequence[Task], words: int | None = 13) -> None:
        self._words = words
        self._lineages: dict[str, list[Task]] = defaultdict(list)
        self._instructions: dict[str, list[Task]] = defaultdict(list)
        self._runs: dict[str, dict[str, Task]] = defaultdict(dict)
        for task in held_out:
            self._lineages[task.lineage].append(task)
            self._instructions[_text(task)].append(task)
            for run in runs_of_words(_text(task), words) if words else ():
                self._runs[run][task.lineage] = task

    def of_task(self, task: Task) -> str:
        """Why it must be kept out of training, or nothing."""
        if other := next((other for other in self._lineages.get(task.lineage, ()) if related(task, other)), None):
            return f"it is of one lineage with the held-out {other.name}"
        if other := next((other for other in self._instructions.get(_text(task), ()) if other.key == task.key), None):
            return f"it is a copy of the held-out {other.name}" if self._words else ""
        return self.of_text(_text(task), task.composition is not None)

    def of_text(self, text: str, builtin: bool = False) -> str:
        """Built-in tasks all share their wording, so two of them are not compared."""
        for run in sorted(runs_of_words(text, self._words) & self._runs.keys()) if self._words else ():
            holders = self._runs[run].values()
            for other in self._instructions.get(text, ()) if len(holders) >= _BOILERPLATE else holders:
                if not (builtin and other.composition):
                    return f'it shares {self._words} words in a row with the held-out {other.name}: "{run}"'
        return ""


def _text(task: Task) -> str:
    return "\n".join(step.instruction for step in task.steps)
