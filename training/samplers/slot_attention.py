"""Attention of a flat row of new tokens, from many sequences, over the cache slots that each may see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from ..prefixes import shared_length

SLOTS = "termrise_slots"
Member = tuple[NDArray[Any], int]  # a sequence's slots, and how many at its end are new
# The most sequences and queries in one masked call. More waste arithmetic; fewer waste calls, which a GPU minds most.
_GROUP = {"cpu": (8, 128), "cuda": (64, 1024)}
# A common prefix of this length is worth a call of its own. That takes the kernel's softmax sums, which torch
# gives in one form only on a CPU.
_LONG_PREFIX = {"cpu": 128, "cuda": float("inf")}


@dataclass(frozen=True)
class _Read:
    """One call of the kernel."""

    queries: slice
    slots: Tensor
    bias: Tensor | None


class Step:
    """What the attention layers need for one forward pass. Neighbouring members should share the longest prefixes."""

    def __init__(
        self,
        store: dict[int, Tensor],
        capacity: int,
        members: Sequence[Member],
        repeats: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.store, self.capacity = store, capacity
        self._repeats, self._device, self._dtype = repeats, device, dtype
        self.slots = torch.from_numpy(np.concatenate([slots[-count:] for slots, count in members])).to(device)
        self.prefixes: list[_Read] = []
        self.groups: list[_Read] = []
        rests, start = [], 0
        for cluster, length in _clusters(members, _LONG_PREFIX[device.type]):
            end = start + sum(count for _, count in cluster)
            if length:
                self.prefixes.append(_Read(slice(start, end), torch.from_numpy(cluster[0][0][:length]), None))
            rests += [(slots[length:], count) for slots, count in cluster]
            start = end
        group: list[Member] = []
        most_members, most_queries = _GROUP[device.type]
        for member in rests:
            group.append(member)
            if len(group) == most_members or sum(count for _, count in group) >= most_queries or member is rests[-1]:
                self.groups.append(self._masked(group))
                group = []

    def _masked(self, members: Sequence[Member]) -> _Read:
        """The slots that a few sequences read between them, and which of those each new token may see."""
        read = np.unique(np.concatenate([slots for slots, _ in members]))
        masks = []
        for slots, count in members:
            mask = np.zeros((count, len(read)), bool)
            mask[:, np.searchsorted(read, slots)] = np.tri(count, len(slots), len(slots) - count, bool)
            masks.append(mask)
        allowed = torch.from_numpy(np.concatenate(masks)).to(self._device)
        bias = torch.zeros_like(allowed, dtype=self._dtype).masked_fill_(~allowed, -torch.inf)
        start = self.groups[-1].queries.stop if self.groups else 0
        queries = slice(start, start + len(bias))
        return _Read(queries, torch.from_numpy(read).to(self._device), bias.repeat_interleave(self._repeats, 0))


def _clusters(members: Sequence[Member], shortest: float) -> Iterator[tuple[list[Member], int]]:
    """Runs of members, each with the length of a prefix that all its new tokens see whole, or 0."""
    cluster: list[Member] = []
    length = 0
    for slots, count in members:
        shared = shared_length(cluster[0][0][:length], slots[:-count]) if cluster else 0
        if cluster and shared < max(shortest, length * (0.8 if len(cluster) > 1 else 0)):
            yield cluster, length if len(cluster) > 1 else 0
            cluster = []
        length = shared if cluster else len(slots) - count
        cluster.append((slots, count))
    yield cluster, length if len(cluster) > 1 else 0


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, step: Step, **options: Any
) -> tuple[Tensor, None]:
    """query [1, heads, tokens, size]; key and value [1, kv_heads, tokens, size] -> [1, tokens, heads, size]"""
    _, kv_heads, tokens, size = key.shape
    if id(module) not in step.store:
        step.store[id(module)] = key.new_empty(step.capacity, 2, kv_heads, size)
    store = step.store[id(module)]
    store.index_copy_(0, step.slots, torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1))
    # Heads that share keys become more queries: [1, kv_heads, tokens, repeats, size].
    folded, scale = query.unflatten(1, (kv_heads, -1)).transpose(2, 3).contiguous(), options.get("scaling")

    def inputs(read: _Read) -> tuple[Tensor, Tensor, Tensor]:
        keys, values = store.index_select(0, read.slots).permute(1, 2, 0, 3).split(1)
        return folded[:, :, read.queries].flatten(2, 3), keys, values

    def with_sums(read: _Read) -> tuple[Tensor, Tensor]:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return kernel(*inputs(read), attn_mask=read.bias, scale=scale)

    if not step.prefixes:
        parts = [scaled_dot_product_attention(*inputs(read), attn_mask=read.bias, scale=scale) for read in step.groups]
        output = torch.cat(parts, 2)
    else:
        output, log_sums = (torch.cat(parts, 2) for parts in zip(*map(with_sums, step.groups), strict=True))
        repeats = folded.shape[3]
        for read in step.prefixes:
            rows = slice(read.queries.start * repeats, read.queries.stop * repeats)
            of_prefix, log_sum = with_sums(read)
            share = (log_sum - log_sums[:, :, rows]).sigmoid()  # of the softmax over both parts
            output[:, :, rows].lerp_(of_prefix, share[..., None].to(output.dtype))
    return output.unflatten(2, (tokens, -1)).transpose(1, 2).flatten(2, 3), None


AttentionInterface.register(SLOTS, _attend)
