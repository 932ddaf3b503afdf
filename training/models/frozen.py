"""With `model.freeze_layers`, the frozen layers run once for a batch, and not in each pass of critic and actor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .attention import PACKED
from .hardware import Hardware

_MOST_BYTES = 1 << 28  # small enough for the memory estimate to leave out; beyond it, the layers run again


class FrozenLayers:
    """Changes the backbones in place, if their first `count` layers are frozen and the same in all of them."""

    def __init__(self, backbones: Sequence[PreTrainedModel], count: int, hardware: Hardware) -> None:
        self.forget()
        # Under ZeRO-3 or sequence parallelism, a rank that skipped a layer would leave the others waiting.
        in_step = hardware.parallel.strategy == "zero3" or hardware.parallel.sequence_parallel > 1
        for backbone in backbones if count and not in_step and _frozen_alike(backbones, count) else ():
            backbone.register_forward_pre_hook(self._look_up, with_kwargs=True)
            for layer in backbone.layers[:count]:
                layer.forward = partial(self._unless_known, layer.forward)
            backbone.layers[count - 1].register_forward_hook(self._remember)

    def forget(self) -> None:
        self._outputs: dict[bytes, tuple[Tensor, Tensor]] = {}  # by sequence: a pack's output, and its places there
        self._places: list[tuple[bytes, Tensor]] = []  # of the pack that is under way
        self._known: Tensor | None = None
        self._bytes = 0

    def _look_up(self, _backbone: nn.Module, _args: Any, inputs: dict[str, Any]) -> None:
        ids, runs = inputs["input_ids"][0].cpu(), inputs["runs"]
        seen = torch.arange(len(ids)) if runs.seen is None else runs.seen.cpu()
        self._places = [(ids[places].numpy().tobytes(), places) for places in seen.split(runs.seen_lengths)]
        found, self._known = [self._outputs[key] for key, _ in self._places if key in self._outputs], None
        if len(found) == len(self._places):
            parts = zip(found, runs.lengths, strict=True)
            self._known = torch.cat([output[:, places[-length:]] for (output, places), length in parts], 1)

    def _unless_known(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs) if self._known is None else self._known

    def _remember(self, _layer: nn.Module, _args: Any, output: Any) -> None:
        if self._known is None and isinstance(output, Tensor) and self._bytes + output.nbytes <= _MOST_BYTES:
            self._bytes += output.nbytes
            kept = output.clone()  # the next layer may change its input
            self._outputs |= {key: (kept, places) for key, places in self._places}
        self._known = None


def _frozen_alike(backbones: Sequence[PreTrainedModel], count: int) -> bool:
    """A carried critic's layers can differ from the actor's, if an earlier run trained them."""
    weights = ([*each.get_input_embeddings().parameters(), *each.layers[:count].parameters()] for each in backbones)
    return all(each.config._attn_implementation == PACKED for each in backbones) and all(
        not own.requires_grad and torch.equal(own, same[0]) for same in zip(*weights, strict=True) for own in same
    )
