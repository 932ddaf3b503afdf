"""Sequence parallelism, with DeepSpeed's Ulysses. Each rank of a group holds one stretch of a pack's tokens."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class SequenceGroup:
    """The default is a rank that holds whole packs."""

    size: int = 1
    rank: int = 0
    processes: dist.ProcessGroup | None = None

    def over_whole_row(self, mix: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each is [1, this rank's tokens, heads, size]. `mix` gets all tokens instead, and this rank's heads."""
        if self.size == 1:
            return mix(query, key, value)
        from deepspeed.sequence.layer import DistributedAttention

        if (copies := self.size // math.gcd(self.size, key.shape[2])) > 1:  # each rank needs a key of its own
            key, value = key.repeat_interleave(copies, 2), value.repeat_interleave(copies, 2)
        return DistributedAttention(mix, self.processes, scatter_idx=2, gather_idx=1)(query, key, value, 0)

    def own_heads(self, weight: Tensor) -> Tensor:
        """Of a weight whose first dimension goes head by head."""
        return weight.chunk(self.size)[self.rank]


@functools.cache
def sequence_group(size: int) -> SequenceGroup:
    """Neighbouring ranks form a group, so that it lies within a node. All ranks must make the first call."""
    return SequenceGroup(size, dist.get_rank() % size, dist.new_subgroups(size)[0]) if size > 1 else SequenceGroup()
