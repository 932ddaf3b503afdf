"""SFT's examples, and the file that holds them so that no rank has to."""

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ...prefixes import shared_length
from ...rollout.episode import Episode, Segment

Example = dict[str, list[int]]
IGNORED = -100


def example(segment: Segment) -> Example:
    """Only the model's own tokens have labels."""
    return {"input_ids": segment.ids.tolist(), "labels": np.where(segment.generated, segment.ids, IGNORED).tolist()}


def rows_of(segments: Iterable[Segment], **origin: str) -> Iterator[dict[str, Any]]:
    """One for each segment of a conversation."""
    for number, segment in enumerate(segments):
        yield {**origin, **({"segment": number} if number else {}), **example(segment)}


def examples_of(episodes: Iterable[Episode]) -> Iterator[dict[str, Any]]:
    for episode in episodes:
        yield from rows_of(episode.segments, task=episode.trajectory.task)


def without_repeats(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A conversation's later segment leaves out the `copied` tokens that it shares with the row before it."""
    before: Sequence[int] = ()
    for row in rows:
        ids, labels = row["input_ids"], row["labels"]
        context = sum(1 for _ in takewhile(lambda label: label == IGNORED, labels)) if row.get("segment") else 0
        copied, before = shared_length(before, ids[:context]), ids
        yield row | {"copied": copied, "input_ids": ids[copied:], "labels": labels[copied:]} if copied else row


class ExampleFile:
    """Keeps only where each row starts, and reads a row when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._path, self._starts = path, array("q", [0])
        if path.exists():
            with path.open("rb") as file:
                for line in file:
                    self._starts.append(self._starts[-1] + len(line))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Example:
        rows: list[dict[str, Any]] = []
        with self._path.open("rb") as file:
            while not rows or rows[-1].get("copied"):
                file.seek(self._starts[index - len(rows)])
                rows.append(json.loads(file.readline()))
        ids: list[int] = []
        for row in reversed(rows):
            ids[row.get("copied", 0) :] = row["input_ids"]
        return {"input_ids": ids, "labels": [IGNORED] * rows[0].get("copied", 0) + rows[0]["labels"]}
