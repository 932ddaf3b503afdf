"""Attention within a pack, with no mask over the whole row, so that the device's flash kernel can run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from .ulysses import SequenceGroup

PACKED = "termrise_packed"
_MOST_COPIED_TOKENS = 16384  # fewer are cheaper to keep than to make again


@dataclass(frozen=True)
class Runs:
    """A pack is runs of tokens, each the end of one sequence. A run may follow a prefix that earlier runs hold."""

    lengths: list[int]
    seen_lengths: list[int]
    """Each run's length with its prefix."""
    seen: Tensor | None
    """[sum of seen_lengths] Where each sequence's tokens are in the pack; None if nothing is shared."""
    forks: list[int]
    """For each run, the place in the pack at which its prefix ends, or 0 if it has none."""
    group: SequenceGroup = field(default_factory=SequenceGroup)


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, runs: Runs | None = None, **options: Any
) -> tuple[Tensor, None]:
    """query [1, heads, tokens, size]; key and value [1, kv_heads, tokens, size] -> [1, tokens, heads, size]"""
    runs = runs or Runs([query.shape[2]], [query.shape[2]], None, [0])
    # Under autocast the rotation leaves query and key in fp32. A CPU's bf16 kernel is several times slower than that.
    exact = value.dtype if value.is_cuda else torch.float32
    parts = (part.transpose(1, 2).to(exact) for part in (query, key, value))
    output = runs.group.over_whole_row(partial(_attend_row, runs, options.get("scaling")), *parts)
    return output.to(value.dtype), None


def _attend_row(runs: Runs, scale: float | None, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is [1, tokens, heads, size]."""
    query, key, value = query.squeeze(0), key.squeeze(0), value.squeeze(0)
    kernel = _variable_length if query.is_cuda and query.dtype != torch.float32 else _run_by_run
    if runs.seen is None:
        return kernel(query, key, value, runs.lengths, runs.lengths, scale)[None]

    def attend(queries: Tensor, keys: Tensor, values: Tensor, seen: Tensor, part: slice) -> Tensor:
        keys, values = keys.index_select(0, seen), values.index_select(0, seen)
        return kernel(queries, keys, values, runs.lengths[part], runs.seen_lengths[part], scale)

    parts = list(_parts(runs.seen_lengths, max(len(key), _MOST_COPIED_TOKENS)))
    if len(parts) == 1:
        return attend(query, key, value, runs.seen, parts[0])[None]
    # Each run has a copy of its prefix. These would grow with the square, so the backward pass makes them again.
    queries = query.split([sum(runs.lengths[part]) for part in parts])
    seen = runs.seen.split([sum(runs.seen_lengths[part]) for part in parts])
    work = zip(queries, seen, parts, strict=True)
    return torch.cat([checkpoint(attend, q, key, value, *rest, use_reentrant=False) for q, *rest in work])[None]


def _parts(lengths: list[int], most: int) -> Iterator[slice]:
    """Neighbours whose lengths add up to no more than `most`."""
    start = total = 0
    for index, length in enumerate(lengths):
        if total + length > most:
            yield slice(start, index)
            start, total = index, 0
        total += length
    yield slice(start, len(lengths))


def _variable_length(
    query: Tensor, key: Tensor, value: Tensor, lengths: list[int], seen_lengths: list[int], scale: float | None
) -> Tensor:
    """One call for all runs. FlashAttention's causal mask lines a run's last query up with its last key."""
    ends = torch.tensor([[0, *accumulate(each)] for each in (lengths, seen_lengths)], dtype=torch.int32)
    of_queries, of_keys = ends.to(query.device, non_blocking=True)
    options: dict[str, Any] = {"scale": scale, "window_size": (-1, 0), "enable_gqa": True}
    output = varlen_attn(query, key, value, of_queries, of_keys, max(lengths), max(seen_lengths), **options)
    assert isinstance(output, Tensor)
    return output


def _run_by_run(
    query: Tensor, key: Tensor, value: Tensor, lengths: list[int], seen_lengths: list[int], scale: float | None
) -> Tensor:
    if query.is_cuda:  # its fp32 kernel wants a key for each head, and would fall back to a quadratic one without
        key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    options: dict[str, Any] = {"scale": scale, "enable_gqa": key.shape[1] != query.shape[1]}
    outputs = []
    with torch.autocast(query.device.type, enabled=False):
        for run in zip(query.split(lengths), key.split(seen_lengths), value.split(seen_lengths), strict=True):
            mask = causal_lower_right(len(run[0]), len(run[1])) if len(run[1]) > len(run[0]) else None
            q, k, v = (part.transpose(0, 1)[None] for part in run)
            output = scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, **options)
            outputs.append(output.squeeze(0).transpose(0, 1))
    return torch.cat(outputs)


AttentionInterface.register(PACKED, _attend)
