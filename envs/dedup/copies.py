"""When two tasks are the same task, and when two instructions are nearly the same."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..digests import digest
from ..tasks.task import Task
from ..words import names_nothing
from .text import squeezed, text_of, words_of

ALIKE = 0.85
"""The share of its words that an instruction has in common with one that it nearly copies."""
MANY = 3
"""So many different tasks with one short instruction show that it does not say which of them is meant."""
_LEAST_OWN_WORDS = 5
_SHORT_BYTES = 160
_Runs = NDArray[np.int64]


def problem_of(task: Task) -> str:
    """A digest of all that the agent is given: the instruction and the environment."""
    environment = task.environment
    return digest(squeezed(text_of(task)), environment.image, environment.dockerfile and environment.dockerfile.key)


def is_vague(task: Task) -> bool:
    """Whether it is a built-in task whose instruction others have too."""
    return bool(task.composition) and names_nothing(task.instruction)


def generic_from(squeezed_text: str) -> int:
    """How many different environments must share an instruction. A long one may only have been ported a few times."""
    return MANY if len(squeezed_text.encode()) < _SHORT_BYTES else 10


def boilerplate_from(texts: int) -> float:
    """How many of so many different texts must hold a passage for it to be boilerplate."""
    return min(max(MANY, texts / 2), max(10, texts / 20))


class Identities:
    """A task is known by its instruction, unless that is one such as "Make the tests pass" that many tasks have."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._holders: dict[str, list[Task]] = defaultdict(list)
        self._generic: dict[str, bool] = {}
        for task in tasks:
            self._holders[squeezed(text_of(task))].append(task)

    def is_generic(self, task: Task) -> bool:
        return is_vague(task) or self._is_generic(squeezed(text_of(task)))

    def of(self, task: Task) -> str:
        """Equal for a task and its copies."""
        text = squeezed(text_of(task))
        return problem_of(task) if is_vague(task) or self._is_generic(text) else text

    def _is_generic(self, text: str) -> bool:
        if text not in self._generic:
            holders = self._holders.get(text, [])
            self._generic[text] = len(holders) >= MANY and len(set(map(problem_of, holders))) >= generic_from(text)
        return self._generic[text]


class NearCopies:
    """Finds the `texts` that share nearly all of their words with another text, or it with them, in runs of three.

    Boilerplate alone makes no two texts alike. It is what many of `texts` and `others` hold, or `many` of `texts`.
    """

    def __init__(self, texts: Sequence[str], others: Iterable[str] = (), many: float = np.inf) -> None:
        self._texts, self._runs = texts, {text: _runs(text) for text in dict.fromkeys((*texts, *others))}
        distinct = {text: _distinct(runs) for text, runs in self._runs.items()}
        self._boilerplate = np.union1d(
            _held_by(boilerplate_from(len(distinct)), distinct.values()),
            _held_by(many, (distinct[t] for t in {*texts})),
        )
        self._own = {text: runs[~_among(runs, self._boilerplate)] for text, runs in distinct.items()}
        self._sizes = np.array([len(self._own[text]) for text in texts], np.intp)
        order = np.argsort(every := _joined(self._own[text] for text in texts))
        self._holders = np.repeat(np.arange(len(texts)), self._sizes)[order]
        self._index, self._starts, self._counts = np.unique(every[order], return_index=True, return_counts=True)

    def of(self, text: str, mutual: bool = False) -> Iterator[int]:
        """The places in `texts` of those that hold `text` or lie within it, or, if `mutual`, of those that do both."""
        if text in self._runs:
            runs, own = self._runs[text], self._own[text]
        else:
            own = _distinct(runs := _runs(text))
            own = own[~_among(own, self._boilerplate)]
        if not len(self._index):
            return
        found = np.searchsorted(self._index[:-1], own)
        found = found[self._index[found] == own]
        starts, counts = self._starts[found], self._counts[found]
        shared = np.bincount(
            self._holders[np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        )
        enough = 3 * shared >= np.minimum(self._sizes[: len(shared)], len(own)).clip(1)
        for place in np.flatnonzero(enough).tolist():
            other = self._runs[self._texts[place]]
            within = (self._lies_within(*pair) for pair in ((runs, other), (other, runs)))
            if other is runs or (all(within) if mutual else any(within)):
                yield place

    def _lies_within(self, runs: _Runs, other: _Runs) -> bool:
        shared = _words_in(_among(runs, np.sort(other)))
        own = shared[~_words_in(_among(runs, self._boilerplate))]
        return bool(shared.mean() >= ALIKE and own.sum() >= max(_LEAST_OWN_WORDS, ALIKE * len(own)))


def _runs(text: str) -> _Runs:
    """A hash of each three words in a row, which holds within this process."""
    words = np.fromiter(map(hash, words_of(text)), np.int64)
    return (words[:-2] * 1_000_003 + words[1:-1]) * 1_000_003 + words[2:]


def _words_in(chosen_runs: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.convolve(chosen_runs, [1, 1, 1]) > 0


def _among(runs: _Runs, ordered: _Runs) -> NDArray[np.bool_]:
    return ordered[np.searchsorted(ordered[:-1], runs)] == runs if len(ordered) else np.zeros(len(runs), bool)


def _distinct(runs: _Runs) -> _Runs:
    """In order. For a short array this is several times faster than `np.unique`."""
    ordered = np.sort(runs)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _held_by(least: float, texts: Iterable[_Runs]) -> _Runs:
    runs, counts = np.unique(_joined(texts), return_counts=True)
    return runs[counts >= least]


def _joined(texts: Iterable[_Runs]) -> _Runs:
    return np.concatenate([np.zeros(0, np.int64), *texts])
