"""Packs segments into micro-batches: one row without padding, in which a shared prefix appears once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from ...configs.schema import Recipe
from ..prefixes import shared_length
from ..ranks import Ranks
from .architecture import text_backbone
from .attention import PACKED, Runs
from .hardware import Hardware
from .ulysses import SequenceGroup, sequence_group

Tokens = tuple[NDArray[np.int32], NDArray[np.bool_]]  # a segment's ids, and which of them were generated
# A shorter prefix than this share of a sequence saves less than the plain causal kernel does.
_WORTH_SHARING = 1 / 16


@dataclass(frozen=True)
class Sample:
    """An episode or a conversation. Every rank knows its size, and only the rank that trains on it reads it."""

    tokens: int
    """A prefix that its segments share counts once."""
    generated: int
    read: Callable[[], Iterable[Tokens]]

    @staticmethod
    def of(*segments: Tokens) -> "Sample":
        counts = sum(len(ids) for ids, _ in segments), sum(int(generated.sum()) for _, generated in segments)
        return Sample(*counts, lambda: segments)


@dataclass(frozen=True)
class Pack:
    """With sequence parallelism, all but `runs` are of this rank's stretch of the row."""

    ids: Tensor
    """[tokens]"""
    positions: Tensor
    """[tokens]"""
    sources: Tensor
    """[generated] The token just before each generated one."""
    targets: Tensor
    """[generated] The generated tokens' ids."""
    places: Tensor
    """[generated] Where each stands among the generated tokens of all the samples that were packed."""
    runs: Runs
    filler: bool = False
    """A filler's loss counts for nothing. It keeps a rank with less work in step with the others."""

    def hidden_before_generated(self, backbone: nn.Module) -> Tensor:
        """[generated, width]"""
        inputs = {"input_ids": self.ids[None], "position_ids": self.positions[None], "use_cache": False}
        runs = {"runs": self.runs} if backbone.config._attn_implementation == PACKED else {}  # type: ignore[union-attr]
        return backbone(**inputs, **runs).last_hidden_state.squeeze(0).index_select(0, self.sources)


@dataclass(frozen=True)
class Packer:
    budget: int
    """Tokens in a pack. A longer segment gets a pack of its own and is never cut, so 0 turns packing off."""
    device: torch.device
    ranks: Ranks = field(default_factory=Ranks)
    share_prefixes: bool = True
    context: int = 0
    """Segments that are over the budget share a pack of this size, or each turn would repeat its whole context."""
    group: SequenceGroup = field(default_factory=SequenceGroup)

    def __call__(self, samples: Sequence[Sample]) -> "Packs":
        """This rank's share of the samples, which all ranks pass alike. All get the same number of packs."""
        offsets = [0, *accumulate(sample.generated for sample in samples)]
        mine = self.ranks.share([sample.tokens for sample in samples], self.group.size)
        rows = [row for index in mine for row in _rows(samples[index], offsets[index])]
        trees: list[_Tree] = []
        for row in sorted(rows, key=lambda row: row.key):
            # The newest tree holds this row's neighbour, and so its longest prefix. Else the first with room.
            tree = next((tree for tree in trees[-1:] + trees if self._fits(row, tree)), None)
            if tree is None:
                trees.append(tree := _Tree(self.share_prefixes))
            tree.add(row)
        # ZeRO takes the ranks through their packs in step, so like sizes should meet.
        trees.sort(key=lambda tree: -tree.size)
        return Packs(trees, max(self.ranks.gather(len(trees))), self)

    def _fits(self, row: "_Row", tree: "_Tree") -> bool:
        size, length = tree.size_with(row), len(row.ids)
        return size <= self.budget or (length > self.budget and size <= self.context and size - tree.size < length / 2)


@dataclass(frozen=True)
class Packs:
    """Each is put on the device only when its turn comes."""

    _trees: Sequence["_Tree"]
    _count: int
    _packer: Packer

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Pack]:
        device, group, filler = self._packer.device, self._packer.group, _Tree(False)
        filler.add(_blank(2))
        for tree in (*self._trees, *[filler] * (self._count - len(self._trees))):
            yield tree.pack(device, group)


@dataclass(frozen=True)
class _Row:
    key: bytes
    """The ids, in the form that sorts."""
    sources: NDArray[np.int32]
    targets: NDArray[np.int32]
    offset: int

    @property
    def ids(self) -> NDArray[np.int32]:
        return np.frombuffer(self.key, np.int32)


def _rows(sample: Sample, offset: int) -> Iterator[_Row]:
    for ids, generated in sample.read():
        where = np.flatnonzero(generated).astype(np.int32)
        if len(where):  # nothing is predicted from the last generated token or what follows it
            yield _Row(ids[: where[-1]].astype(np.int32).tobytes(), where - 1, ids[where], offset)
            offset += len(where)


def _blank(length: int) -> _Row:
    return _Row(bytes(4 * length), np.zeros(0, np.int32), np.zeros(0, np.int32), 0)


class _Tree:
    """Takes rows in sorted order, so each shares its longest prefix with the one before."""

    def __init__(self, share_prefixes: bool) -> None:
        self._share_prefixes = share_prefixes
        self.size = 0
        self._rows: list[tuple[_Row, int]] = []  # each with the length of the prefix that it shares

    def size_with(self, row: _Row) -> int:
        return self.size + len(row.ids) - self._shares(row)

    def add(self, row: _Row) -> None:
        self._rows.append((row, shared := self._shares(row)))
        self.size += len(row.ids) - shared

    def pack(self, device: torch.device, group: SequenceGroup) -> Pack:
        def joined(parts: Iterable[NDArray[np.integer]], chosen: slice | NDArray[np.bool_] = slice(None)) -> Tensor:
            return torch.from_numpy(np.concatenate(list(parts))[chosen]).to(device, torch.long)

        padding = -self.size % group.size
        placed = list(_placed([*self._rows, (_blank(padding), 0)]))
        runs = [(path, shared) for _, path, shared in placed if shared < len(path)]
        length = (self.size + padding) // group.size
        own = slice(group.rank * length, (group.rank + 1) * length)
        sources = np.concatenate([path[row.sources] for row, path, _ in placed]) - own.start
        scored = (sources >= 0) & (sources < length)
        pack = Pack(
            ids=joined((row.ids[shared:] for row, _, shared in placed), own),
            positions=joined((np.arange(shared, len(path)) for path, shared in runs), own),
            sources=joined([sources], scored),
            targets=joined((row.targets for row, _, _ in placed), scored),
            places=joined((row.offset + np.arange(len(row.targets)) for row, _, _ in placed), scored),
            runs=Runs(
                lengths=[len(path) - shared for path, shared in runs],
                seen_lengths=[len(path) for path, _ in runs],
                seen=joined(path for path, _ in runs) if any(shared for _, shared in runs) else None,
                forks=[int(path[shared - 1]) + 1 if shared else 0 for path, shared in runs],
                group=group,
            ),
        )
        first = torch.zeros(1, dtype=torch.long, device=device)  # every weight must be in every rank's backward pass
        return pack if scored.any() else replace(pack, sources=first, targets=first, places=first, filler=True)

    def _shares(self, row: _Row) -> int:
        shared = shared_length(self._rows[-1][0].ids, row.ids) if self._rows and self._share_prefixes else 0
        return shared if shared >= _WORTH_SHARING * len(row.ids) else 0


def _placed(rows: Iterable[tuple[_Row, int]]) -> Iterator[tuple[_Row, NDArray[np.intp], int]]:
    """Each row, where its tokens are in the pack, and how many of them it shares."""
    path, size = np.zeros(0, np.intp), 0
    for row, shared in rows:
        path = np.concatenate([path[:shared], np.arange(size, size := size + len(row.ids) - shared)])
        yield row, path, shared


def packer_for(model: PreTrainedModel, recipe: Recipe, hardware: Hardware) -> Packer:
    """Segments share a row only in a model that `enable_packing` could change."""
    if text_backbone(model).config._attn_implementation != PACKED:
        return Packer(0, hardware.device, hardware.ranks)
    budget, context = recipe.model.micro_batch_tokens, recipe.rollout.max_context_tokens
    group = sequence_group(hardware.parallel.sequence_parallel)
    return Packer(budget, hardware.device, hardware.ranks, context=context, group=group)
