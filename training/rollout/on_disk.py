"""An episode whose turns and tokens stay in the journal. It is small enough for every rank to have all of a batch."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from .episode import Episode
from .journal import JournalRow


@dataclass(frozen=True)
class _OnDisk(Sequence[Any]):
    """Stands for a tuple, which is read whenever an item is asked for."""

    row: JournalRow
    attribute: str
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return attrgetter(self.attribute)(_read(self.row))[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])


def left_on_disk(episode: Episode, row: JournalRow) -> Episode:
    turns: Any = _OnDisk(row, "trajectory.turns", len(episode.trajectory.turns))
    segments = _OnDisk(row, "segments", len(episode.segments))
    small = replace(episode, trajectory=replace(episode.trajectory, turns=turns), segments=segments)
    vars(small)["counts"] = episode.counts  # the cached property, which would otherwise read the tokens
    return small


@functools.lru_cache(maxsize=2)
def _read(row: JournalRow) -> Episode:
    return Episode.from_record(row.read())
