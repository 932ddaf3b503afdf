"""Packs segments into micro-batches: one row without padding, in which a shared prefix appears once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Tokens = tuple[NDArray[np.int32], NDArray[np.bool_]]  # a segment's ids, and which of them were generated


@dataclass(frozen=True)
class Pack:
    ids: Tensor
    """[tokens]"""
    positions: Tensor
    """[tokens]"""
    ends: Tensor
    """[tokens] Tokens are in depth-first order, so the descendants of token i are those from i to ends[i]."""
    sources: Tensor
    """[generated] The token just before each generated one."""
    targets: Tensor
    """[generated] The generated tokens' ids."""
    places: Tensor
    """[generated] Where each stands among the generated tokens of all the segments that were packed."""

    def hidden_before_generated(self, backbone: nn.Module) -> Tensor:
        """[generated, width]"""
        mask = None  # a single chain is plain causal attention, which needs no quadratic mask
        if self.positions[-1] != len(self.ids) - 1:
            index = torch.arange(len(self.ids), device=self.ids.device)
            mask = ((index[None] <= index[:, None]) & (index[:, None] < self.ends[None]))[None, None]
        inputs = {"input_ids": self.ids[None], "position_ids": self.positions[None], "attention_mask": mask}
        return backbone(**inputs, use_cache=False).last_hidden_state[0].index_select(0, self.sources)


@dataclass(frozen=True)
class Packer:
    budget: int
    """Tokens in a pack. A longer segment gets a pack of its own and is never cut, so 0 turns packing off."""
    device: torch.device

    def __call__(self, segments: Sequence[Tokens]) -> list[Pack]:
        rows, offset = [], 0
        for ids, generated in segments:
            where = np.flatnonzero(generated)
            if len(where):  # nothing is predicted from the last generated token or what follows it
                rows.append((ids[: where[-1]].tolist(), where - 1, ids[where], offset))
                offset += len(where)
        trees: list[_Tree] = []
        for row in sorted(rows, key=lambda row: row[0]):
            if not trees or trees[-1].size_with(row[0]) > self.budget:
                trees.append(_Tree())
            trees[-1].add(*row)
        return [tree.pack(self.device) for tree in trees]


class _Tree:
    """Takes sequences in sorted order, so each shares its longest prefix with the one before."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._ends: list[int] = []
        self._path: list[int] = []
        self._sources: list[int] = []
        self._targets: list[int] = []
        self._places: list[int] = []

    def size_with(self, ids: list[int]) -> int:
        return len(self._ids) + len(ids) - self._shared(ids)

    def add(self, ids: list[int], sources: NDArray[np.intp], targets: NDArray[np.int32], offset: int) -> None:
        shared, start = self._shared(ids), len(self._ids)
        self._ids += ids[shared:]
        self._positions += range(shared, len(ids))
        self._ends += [0] * (len(ids) - shared)
        self._path[shared:] = range(start, len(self._ids))
        for node in self._path:
            self._ends[node] = len(self._ids)
        self._sources += [self._path[source] for source in sources]
        self._targets += targets.tolist()
        self._places += range(offset, offset + len(targets))

    def pack(self, device: torch.device) -> Pack:
        columns = (self._ids, self._positions, self._ends, self._sources, self._targets, self._places)
        return Pack(*(torch.tensor(column, device=device) for column in columns))

    def _shared(self, ids: list[int]) -> int:
        pairs = enumerate(zip(self._path, ids, strict=False))
        return next(
            (index for index, (node, token) in pairs if self._ids[node] != token), min(len(self._path), len(ids))
        )
