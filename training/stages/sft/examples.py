"""SFT's examples, and the file that holds them so that no rank has to."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import islice, takewhile
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from ...models.packing import Sample, Tokens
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
    before: dict[str, Any] = {}
    for row in rows:
        ids, labels, copied = row["input_ids"], row["labels"], 0
        if _continues(row, before):
            context = sum(1 for _ in takewhile(lambda label: label == IGNORED, labels))
            copied = shared_length(before["input_ids"], ids[:context])
        before = row
        yield row | {"copied": copied, "input_ids": ids[copied:], "labels": labels[copied:]} if copied else row


def read_samples(path: Path) -> list[Sample]:
    """One for each conversation in the file. It has only sizes, and reads its rows when it is trained on."""
    found: list[list[int]] = []
    before: dict[str, Any] = {}
    with path.open("rb") if path.exists() else BytesIO() as file:
        for line in file:
            if not _continues(row := json.loads(line), before):
                found.append([file.tell() - len(line), 0, 0, 0])
            sizes = 1, len(row["labels"]), len(row["labels"]) - row["labels"].count(IGNORED)
            found[-1][1:], before = map(add, found[-1][1:], sizes), row
    return [Sample(tokens, labelled, partial(_read, path, start, rows)) for start, rows, tokens, labelled in found]


def _continues(row: dict[str, Any], before: dict[str, Any]) -> bool:
    return bool(before) and (row.get("segment", 0) > before.get("segment", 0) or "copied" in row)


def _read(path: Path, start: int, rows: int) -> Iterator[Tokens]:
    ids = np.zeros(0, np.int32)
    with path.open("rb") as file:
        file.seek(start)
        for row in map(json.loads, islice(file, rows)):
            copied = row.get("copied", 0)
            ids = np.concatenate([ids[:copied], np.array(row["input_ids"], np.int32)])
            yield ids, np.concatenate([np.zeros(copied, bool), np.array(row["labels"]) != IGNORED])
