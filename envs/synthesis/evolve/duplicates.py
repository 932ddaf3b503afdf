"""Finds a task that a new one nearly repeats, in its instruction and in its solution."""

from collections import defaultdict
from heapq import nsmallest
from zlib import crc32

from ...dedup.text import runs_of_words
from ...tasks.task import Task

_WORDS = 3
_ALIKE = 0.95
_SKETCH = 4  # sets as alike as that share one of their four least hashes, but for a few in a million


class Duplicates:
    def __init__(self) -> None:
        self._runs: dict[str, set[int]] = {}
        self._holders: dict[int, set[str]] = defaultdict(set)

    def add(self, task: Task) -> None:
        if task.name not in self._runs:
            self._runs[task.name] = runs = _hashed(task)
            for least in nsmallest(_SKETCH, runs):
                self._holders[least].add(task.name)

    def of(self, task: Task) -> str | None:
        runs = _hashed(task)
        others = set().union(*(self._holders.get(least, ()) for least in nsmallest(_SKETCH, runs)))
        alike = (name for name in others if len(runs & self._runs[name]) >= _ALIKE * len(runs | self._runs[name]))
        return min(alike, default=None)


def _hashed(task: Task) -> set[int]:
    texts = [text for step in task.steps for text in (step.instruction, step.solution and step.solution.shell_text)]
    return {crc32(run.encode()) for text in texts if text for run in runs_of_words(text, _WORDS) or [text]}
