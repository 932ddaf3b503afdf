"""Generates the tasks of a split."""

import itertools
from collections.abc import Iterator, Sequence

from ....configs.errors import UserError, suggest
from ...seeds import derive_seed
from ...tasks.task import Split
from ...tasks.write import Draft
from ...words import names_nothing
from .catalogue import BROAD, FAMILIES, HELD_OUT, TRAINED
from .compose import compose

_SHARES: tuple[Split, ...] = ("train", "train", "train", "train", "validation", "test")


def generate(count: int, seed: int, split: Split | None = None, families: Sequence[str] = ()) -> Iterator[Draft]:
    """`count` tasks, taking the families in turn. With no split, from all of the families."""
    return _in_turn(count, seed, split, choose_families(split, families))


def generate_broad(count: int, seed: int) -> Iterator[Draft]:
    """Training tasks of the broad families."""
    return _in_turn(count, seed, "train", list(BROAD))


def _in_turn(count: int, seed: int, split: Split | None, chosen: Sequence[str]) -> Iterator[Draft]:
    streams = itertools.cycle([_instances(family, seed, split) for family in chosen])
    return (next(stream) for stream in itertools.islice(streams, count))


def choose_families(split: Split | None, wanted: Sequence[str]) -> list[str]:
    allowed = FAMILIES if split is None else HELD_OUT if split == "unseen_family" else TRAINED
    for name in wanted:
        if name not in FAMILIES:
            raise UserError(f'unknown family "{name}"; {suggest(name, FAMILIES)}')
        if name not in allowed:
            raise UserError(f'the family "{name}" has no {split} tasks; choose from: {", ".join(allowed)}')
    return list(dict.fromkeys(wanted or allowed))


def _instances(family: str, seed: int, split: Split | None) -> Iterator[Draft]:
    """An instruction's hash decides its split, so no seed can put one instruction on both sides."""
    names, steps = set(), (FAMILIES | BROAD)[family]
    for attempt in itertools.count():
        draft = compose(family, steps, derive_seed(seed, family, split, attempt), split == "unseen_phrasing")
        if draft.name not in names and (split not in _SHARES or _split_of(draft) == split):
            names.add(draft.name)
            yield draft


def _split_of(draft: Draft) -> Split:
    key = draft.instruction
    if names_nothing(key):
        key += repr(sorted(draft.files))
    return _SHARES[derive_seed(key) % len(_SHARES)]
