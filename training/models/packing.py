"""Packs segments into micro-batches: one row without padding, in which a shared prefix appears once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..prefixes import shared_length
from ..ranks import Ranks
from .architecture import has_plain_attention
from .attention import PACKED, Runs
from .hardware import Hardware

Tokens = tuple[NDArray[np.int32], NDArray[np.bool_]]  # a segment's ids, and which of them were generated
# A shorter prefix than this share of a sequence saves less than the plain causal kernel does.
_WORTH_SHARING = 1 / 16


@dataclass(frozen=True)
class Pack:
    ids: Tensor
    """[tokens]"""
    positions: Tensor
    """[tokens]"""
    sources: Tensor
    """[generated] The token just before each generated one."""
    targets: Tensor
    """[generated] The generated tokens' ids."""
    places: Tensor
    """[generated] Where each stands among the generated tokens of all the segments that were packed."""
    runs: Runs
    filler: bool = False
    """A filler counts for nothing. It keeps a rank with less work in step with the others."""

    def hidden_before_generated(self, backbone: nn.Module) -> Tensor:
        """[generated, width]"""
        inputs = {"input_ids": self.ids[None], "position_ids": self.positions[None], "use_cache": False}
        runs = {"runs": self.runs} if backbone.config._attn_implementation == PACKED else {}  # type: ignore[union-attr]
        return backbone(**inputs, **runs).last_hidden_state[0].index_select(0, self.sources)


@dataclass(frozen=True)
class Packer:
    budget: int
    """Tokens in a pack. A longer segment gets a pack of its own and is never cut, so 0 turns packing off."""
    device: torch.device
    ranks: Ranks = field(default_factory=Ranks)
    share_prefixes: bool = True

    def __call__(self, segments: Sequence[Tokens]) -> list[Pack]:
        """This rank's share of the segments, which all ranks pass alike. All get the same number of packs."""
        rows, offset = [], 0
        for ids, generated in segments:
            where = np.flatnonzero(generated)
            if len(where):  # nothing is predicted from the last generated token or what follows it
                rows.append(_Row(ids[: where[-1]], where - 1, ids[where], offset))
                offset += len(where)
        mine = [rows[index] for index in self.ranks.share([len(row.ids) for row in rows])]
        trees: list[_Tree] = []
        for row in sorted(mine, key=lambda row: row.ids.tobytes()):
            # The newest tree holds this row's neighbour, and so its longest prefix. Else the first with room.
            tree = next((tree for tree in trees[-1:] + trees if tree.size_with(row) <= self.budget), None)
            if tree is None:
                trees.append(tree := _Tree(self.share_prefixes))
            tree.add(row)
        # ZeRO takes the ranks through their packs in step, so like sizes should meet.
        packs = [tree.pack(self.device) for tree in sorted(trees, key=lambda tree: -tree.size)]
        return packs + [self._filler()] * (max(self.ranks.gather(len(packs))) - len(packs))

    def _filler(self) -> Pack:
        tree = _Tree(False)
        tree.add(_Row(np.zeros(2, np.int32), np.ones(1, np.intp), np.zeros(1, np.int32), 0))
        return replace(tree.pack(self.device), filler=True)


@dataclass(frozen=True)
class _Row:
    ids: NDArray[np.int32]
    sources: NDArray[np.intp]
    targets: NDArray[np.int32]
    offset: int


class _Tree:
    """Takes rows in sorted order, so each shares its longest prefix with the one before."""

    def __init__(self, share_prefixes: bool) -> None:
        self._share_prefixes = share_prefixes
        self.size = 0
        self._rows: list[_Row] = []
        self._paths: list[NDArray[np.intp]] = []  # where each row's tokens are in the pack
        self._shared: list[int] = []

    def size_with(self, row: _Row) -> int:
        return self.size + len(row.ids) - self._shares(row)

    def add(self, row: _Row) -> None:
        shared, end = self._shares(row), self.size_with(row)
        prefix = self._paths[-1][:shared] if shared else np.zeros(0, np.intp)
        self._paths.append(np.concatenate([prefix, np.arange(self.size, end)]))
        self._rows.append(row)
        self._shared.append(shared)
        self.size = end

    def pack(self, device: torch.device) -> Pack:
        def joined(parts: Sequence[NDArray[np.integer]]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(device, torch.long)

        rows = list(zip(self._rows, self._paths, self._shared, strict=True))
        runs = [(path, shared) for _, path, shared in rows if shared < len(path)]
        seen = joined([path for path, _ in runs]) if any(shared for _, shared in runs) else None
        return Pack(
            ids=joined([row.ids[shared:] for row, _, shared in rows]),
            positions=joined([np.arange(shared, len(path)) for path, shared in runs]),
            sources=joined([path[row.sources] for row, path, _ in rows]),
            targets=joined([row.targets for row in self._rows]),
            places=joined([row.offset + np.arange(len(row.targets)) for row in self._rows]),
            runs=Runs([len(path) - shared for path, shared in runs], [len(path) for path, _ in runs], seen),
        )

    def _shares(self, row: _Row) -> int:
        shared = shared_length(self._rows[-1].ids, row.ids) if self._rows and self._share_prefixes else 0
        return shared if shared >= _WORTH_SHARING * len(row.ids) else 0


def packer_for(model: PreTrainedModel, tokens: int, hardware: Hardware) -> Packer:
    """Episodes share a row of so many tokens only in a model with plain attention."""
    return Packer(tokens if has_plain_attention(model) else 0, hardware.device, hardware.ranks)
