"""Finds what a task, a text or a dataset's row has in common with the tasks that are held out."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from ..tasks.task import Task
from .copies import MANY, Identities, NearCopies
from .text import runs_of_words, squeezed, text_of, words_of

_TELLING_BYTES = 24  # a shorter instruction, such as "list files", turns up in any terminal's output


def related(task: Task, other: Task) -> bool:
    """For two tasks of one lineage. Unrelated tasks can have the same folder name, and so the same default."""
    return bool(task.own_lineage or other.own_lineage) or task.instruction == other.instruction


def _spaced(text: str) -> str:
    return f" {' '.join(words_of(text))} "


class Overlap:
    """The `others`, which are the training tasks, help to tell boilerplate from a task's own words."""

    def __init__(self, held_out: Sequence[Task], words: int | None = 13, others: Sequence[Task] = ()) -> None:
        self._held_out, self._words = held_out, words
        self._lineages: dict[str, list[Task]] = defaultdict(list)
        for task in held_out:
            self._lineages[task.lineage].append(task)
        self._identities = identities = Identities([*held_out, *others])
        self._copies = {identities.of(task): task for task in held_out}
        self._instructions = {squeezed(text_of(task)): task for task in held_out if not identities.is_generic(task)}
        self._instructions.pop("", None)
        self._near = NearCopies(list(map(text_of, held_out)), map(text_of, others), MANY)

    def of_task(self, task: Task) -> str:
        """Why it must be kept out of training, or nothing."""
        if other := next((other for other in self._lineages.get(task.lineage, ()) if related(task, other)), None):
            return f"it is of one lineage with the held-out {other.name}"
        if self._words and (other := self._copies.get(self._identities.of(task))):
            return f"it is a copy of the held-out {other.name}"
        if self._identities.is_generic(task) or not (alike := self._alike(text_of(task), task.composition is not None)):
            return ""
        other, run = alike[0]
        return f'it is nearly a copy, and shares {self._words} words in a row with the held-out {other.name}: "{run}"'

    def of_text(self, text: str) -> str:
        if self._words and (other := self._instructions.get(squeezed(text))):
            return f"it is the instruction of the held-out {other.name}"
        if self._words and (run := min(runs_of_words(text, self._words) & self._own_runs.keys(), default="")):
            return f'it shares {self._words} words in a row with the held-out {self._own_runs[run].name}: "{run}"'
        return ""

    @cached_property
    def _own_runs(self) -> dict[str, Task]:
        """The runs of words of the held-out tasks, without those that many lineages have."""
        holders: dict[str, dict[str, Task]] = defaultdict(dict)
        for task in self._held_out:
            for run in runs_of_words(text_of(task), self._words or 1):
                holders[run][task.lineage] = task
        return {run: next(iter(tasks.values())) for run, tasks in holders.items() if len(tasks) < MANY}

    def asked_in(self, messages: Sequence[str]) -> Task | None:
        """The held-out task that a chat sets. `messages` are all that precedes its first reply, then each later one."""
        for number, message in enumerate(map(squeezed, messages)):
            for text, task in self._instructions.items():
                if text in message and (text == message or len(text.encode()) >= _TELLING_BYTES):
                    return task
                if text in message and not number and _spaced(text_of(task)) in _spaced(messages[0]):
                    return task
        return next((task for task, _ in self._alike(messages[0], builtin=True)), None) if messages else None

    def _alike(self, text: str, builtin: bool) -> list[tuple[Task, str]]:
        """Each with a run of words that both have. Built-in tasks all share their wording, so two are not compared."""
        if not (words := self._words):
            return []
        others = (self._held_out[place] for place in self._near.of(text))
        shared = (
            (other, runs_of_words(text, words) & runs_of_words(text_of(other), words))
            for other in others
            if not (builtin and other.composition) and not self._identities.is_generic(other)
        )
        return [(other, min(runs)) for other, runs in shared if runs]
