"""Finds a task that a new one nearly repeats.

An authored child is known by what it changed, since a grown task is nearly all its parent. Any other task is
known by its instruction and its solution.
"""

from collections import defaultdict
from heapq import nsmallest
from pathlib import Path
from zlib import crc32

from ...dedup.text import runs_of_words
from ...tasks.task import Task
from ..author.files import changed_files
from .manifest import metadata_of

_WORDS = 3
_ALIKE = 0.95
_KEPT = 48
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


def sketch_of_change(parent: Path, child: Path) -> str:
    """The least hashes of the runs of words that came or went, as one word. Empty if no file changed."""
    runs: set[str] = set()
    for name, old, new in changed_files(parent, child):
        runs |= runs_of_words(old or "", _WORDS) ^ runs_of_words(new or "", _WORDS) or {f"{name} {new}"}
    return "".join(map("{:08x}".format, nsmallest(_KEPT, {crc32(run.encode(errors="replace")) for run in runs})))


def _hashed(task: Task) -> set[int]:
    if task.parent and not task.composition and (sketch := str(metadata_of(task).get("change", ""))):
        return {crc32(sketch[at : at + 8].encode()) for at in range(0, len(sketch), 8)}
    texts = [text for step in task.steps for text in (step.instruction, step.solution and step.solution.shell_text)]
    return {crc32(run.encode()) for text in texts if text for run in runs_of_words(text, _WORDS) or [text]}
