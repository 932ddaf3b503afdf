"""Computes the next position's hidden state for many growing sequences."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..models.architecture import text_backbone
from .slot_attention import SLOTS, Step

_PREFILL_TOKENS = 1024


@dataclass(eq=False)
class TokenSequence:
    """A sequence being sampled, and where a decoder keeps its past."""

    ids: list[int]
    slots: list[int] = field(default_factory=list)
    cache: Any = None


class SeparateDecoder:
    """One sequence at a time, each with the model's own cache. Slow, and right for any architecture."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = text_backbone(model)
        arguments = inspect.signature(self._model.forward).parameters  # transformers renamed it
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"

    def clear(self) -> None:
        """Nothing outlives a sequence here."""

    def advance(self, sequences: Sequence[TokenSequence]) -> tuple[list[int], Tensor]:
        hidden = []
        for sequence in sequences:
            ids = sequence.ids if sequence.cache is None else sequence.ids[-1:]
            inputs = torch.tensor([ids], device=self._model.device)
            output = self._model(input_ids=inputs, use_cache=True, **{self._cache_name: sequence.cache})
            sequence.cache = getattr(output, self._cache_name)
            hidden.append(output.last_hidden_state[0, -1])
        return list(range(len(sequences))), torch.stack(hidden)


class PrefixDecoder:
    """Keeps keys and values in a tree of token slots.

    Sequences that start alike share slots, so a common prompt is computed once, and a conversation's earlier
    turns are found again on its next. Prefill and decoding share one forward pass, without padding.
    The caller keeps the sequences' total length within `capacity`.
    """

    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        self._model, self._capacity = text_backbone(model), capacity
        self._model.set_attn_implementation(SLOTS)
        config = model.config.get_text_config()
        self._repeats = config.num_attention_heads // getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._store: dict[int, Tensor] = {}
        self._hidden: Tensor | None = None
        self.clear()

    def clear(self) -> None:
        self._children: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._free = list(range(self._capacity))[::-1]
        self._last_used = np.zeros(self._capacity, np.int64)
        self._clock = 0

    def advance(self, sequences: Sequence[TokenSequence]) -> tuple[list[int], Tensor]:
        """The indices of the sequences whose end was reached, and their last hidden states [ready, width]."""
        self._clock += 1
        for sequence in sequences:
            self._extend(sequence, 0)
            self._last_used[sequence.slots] = self._clock
        budget = _PREFILL_TOKENS + len(sequences)
        fresh = []
        for sequence in sequences:
            if count := self._extend(sequence, budget):
                fresh.append((sequence, count))
                budget -= count
        if fresh:
            self._forward(fresh)
        ready = [index for index, sequence in enumerate(sequences) if len(sequence.slots) == len(sequence.ids)]
        assert self._hidden is not None
        return ready, self._hidden[[sequences[index].slots[-1] for index in ready]]

    def _extend(self, sequence: TokenSequence, budget: int) -> int:
        """Follows the tree as far as it goes, then adds up to `budget` slots. Returns how many it added."""
        added, slots = 0, sequence.slots
        for token in sequence.ids[len(slots) :]:
            key = (slots[-1] if slots else -1, token)
            if key not in self._children:
                if added == budget:
                    break
                if not self._free:
                    self._evict()
                self._children[key] = self._free.pop()
                added += 1
            slots.append(self._children[key])
            self._last_used[slots[-1]] = self._clock
        return added

    def _evict(self) -> None:
        """Frees the older half of the idle slots. A parent is never older than its child, so no orphan is left."""
        idle = self._last_used[self._last_used < self._clock]
        stale = (self._last_used <= np.median(idle)).tolist()
        self._free = [slot for slot in self._children.values() if stale[slot]]
        self._children = {key: slot for key, slot in self._children.items() if not stale[slot]}

    def _forward(self, fresh: list[tuple[TokenSequence, int]]) -> None:
        ids = [token for sequence, count in fresh for token in sequence.ids[: len(sequence.slots)][-count:]]
        positions = [at for sequence, count in fresh for at in range(len(sequence.slots) - count, len(sequence.slots))]
        device, members = self._model.device, [(np.array(sequence.slots), count) for sequence, count in fresh]
        step = Step(self._store, self._capacity, members, self._repeats, device, self._model.dtype)
        hidden = self._model(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            use_cache=False,
            step=step,
        ).last_hidden_state[0]
        if self._hidden is None:
            self._hidden = hidden.new_empty(self._capacity, hidden.shape[1])
        self._hidden.index_copy_(0, step.slots, hidden)
