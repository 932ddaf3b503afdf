"""Families for a corpus that names none: k-means over the words of its tasks' names and instructions."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ..dedup.text import words_of
from ..seeds import derive_seed
from ..tasks.task import Task

_LEAST_GROUPS, _MOST_FAMILIES = 12, 32
_VOCABULARY, _ROUNDS, _OPENING = 1024, 15, 600


def infer_families(tasks: Sequence[Task], groups: Mapping[str, str]) -> dict[str, str]:
    """By task, a family that is named for its most telling words. Siblings, by their lineages' `groups`, share one.

    Too small a corpus gets none, and so does one whose words tell no tasks apart.
    """
    words: dict[str, set[str]] = defaultdict(set)
    for task in tasks:  # an instruction's topic comes first, and its demands on the output last
        words[groups[task.lineage]].update(words_of(f"{groups[task.lineage]} {task.instruction[:_OPENING]}"))
    names = sorted(words, key=lambda name: (derive_seed(name), name))
    counts = Counter(chain.from_iterable(words.values()))
    most = len(names) / (2 if len(names) < 500 else 10)
    telling = [word for word, count in counts.items() if 1 < count <= most and not word.isdigit()]
    vocabulary = sorted(telling, key=lambda word: (-counts[word], word))[:_VOCABULARY]
    if len(names) < _LEAST_GROUPS or not vocabulary:
        return {}
    columns = {word: column for column, word in enumerate(vocabulary)}
    points = np.zeros((len(names), len(vocabulary)), np.float32)
    for row, name in enumerate(names):
        points[row, [columns[word] for word in words[name] & columns.keys()]] = 1
    points = _unit(points * np.log([len(names) / counts[word] for word in vocabulary], dtype=np.float32))
    nearest, centres = _k_means(points, min(_MOST_FAMILIES, math.isqrt(len(names) // 2)))
    labels = ["-".join(vocabulary[i] for i in np.argsort(-centre.round(4), kind="stable")[:2]) for centre in centres]
    family = {name: labels[cluster] for name, cluster in zip(names, nearest, strict=True)}
    return {task.name: family[groups[task.lineage]] for task in tasks} if len(set(family.values())) > 1 else {}


def _k_means(points: NDArray[np.float32], count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """By cosine. Each first centre is the point that is least like those before it, among the first few hundred."""
    offered = points[points.any(axis=1)][: 10 * count]
    centres = offered[:1]
    while len(centres) < count:
        centres = np.vstack([centres, offered[(offered @ centres.T).round(4).max(axis=1).argmin()]])
    for _ in range(_ROUNDS):
        nearest = (points @ centres.T).round(4).argmax(axis=1)
        centres = _unit(np.stack([points[nearest == cluster].sum(axis=0) for cluster in range(count)]))
    return nearest, centres


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
