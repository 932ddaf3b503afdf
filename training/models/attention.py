"""Attention within a pack, with no mask over the whole row, so that the device's flash kernel can run."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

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


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, runs: Runs | None = None, **options: Any
) -> tuple[Tensor, None]:
    """query [1, heads, tokens, size]; key and value [1, kv_heads, tokens, size] -> [1, tokens, heads, size]"""
    runs = runs or Runs([query.shape[2]], [query.shape[2]], None)
    # Under autocast the rotation leaves query and key in fp32. A CPU's bf16 kernel is several times slower than that.
    dtype, exact = value.dtype, value.dtype if value.is_cuda else torch.float32
    query, key, value = query.to(exact), key.to(exact), value.to(exact)
    attend, queries = partial(_attend_run, scale=options.get("scaling")), query.split(runs.lengths, 2)
    if runs.seen is not None and len(runs.seen) > max(2 * key.shape[2], _MOST_COPIED_TOKENS):
        # Each run has a copy of its prefix. These would grow with the square, so the backward pass makes them again.
        def gathered(q: Tensor, keys: Tensor, values: Tensor, seen: Tensor) -> Tensor:
            return attend(q, keys.index_select(2, seen), values.index_select(2, seen))

        pairs = zip(queries, runs.seen.split(runs.seen_lengths), strict=True)
        outputs = [checkpoint(gathered, q, key, value, seen, use_reentrant=False) for q, seen in pairs]
    else:
        if runs.seen is not None:
            key, value = key.index_select(2, runs.seen), value.index_select(2, runs.seen)
        outputs = list(map(attend, queries, key.split(runs.seen_lengths, 2), value.split(runs.seen_lengths, 2)))
    return torch.cat(outputs, 1).to(dtype), None


def _attend_run(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    mask = causal_lower_right(query.shape[2], key.shape[2]) if key.shape[2] > query.shape[2] else None
    if query.is_cuda and (query.dtype == torch.float32 or mask is not None):
        # CUDA's other kernels want a key for each head, and would fall back to a quadratic one without.
        key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    options: dict[str, Any] = {"scale": scale, "enable_gqa": key.shape[1] != query.shape[1]}
    with torch.autocast(query.device.type, enabled=False):
        return scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, **options).transpose(1, 2)


AttentionInterface.register(PACKED, _attend)
