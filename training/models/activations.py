"""Trades time for the memory that a long episode's activations take."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer, PreTrainedModel

from ...configs.errors import UserError
from ...configs.model import ModelConfig
from .lora import adapted_layers
from .offload import Offloader


def choose_activations(model: PreTrainedModel, config: ModelConfig) -> str:
    if config.activations == "auto" and not any(
        isinstance(part, GradientCheckpointingLayer) for part in model.modules()
    ):
        return "keep"
    sizes = model.config.get_text_config()
    return config.activations_for(sizes.num_hidden_layers, sizes.hidden_size)


def save_activations(backbone: nn.Module, activations: str, mlp_tiles: int) -> None:
    """Changes the layers in place. transformers' own switch works only in train mode, where dropout is on."""
    for adapted in adapted_layers(backbone).values():  # autocast would only cast peft's fp32 copy of the input back
        adapted.cast_input_dtype_enabled = False
    layers = [module for module in backbone.modules() if isinstance(module, GradientCheckpointingLayer)]
    layers = list(dropwhile(lambda layer: not any(p.requires_grad for p in layer.parameters()), layers))
    if activations != "keep":
        if not layers:
            raise UserError(f"model.activations: {type(backbone).__name__} cannot recompute its layers; set it to keep")
        offloader = Offloader() if activations == "offload" else None
        for layer in layers:
            layer.forward = partial(_recomputed, layer.forward, offloader)
    if mlp_tiles > 1:
        mlps = [layer.mlp for layer in layers if hasattr(layer, "mlp")]
        if not mlps:
            raise UserError(f"parallel.mlp_tiles: {type(backbone).__name__} has no MLP to tile; set it to 1")
        for mlp in mlps:
            mlp.forward = partial(_tiled, mlp.forward, mlp, mlp_tiles)


def _recomputed(
    forward: Callable[..., Any], offloader: Offloader | None, hidden: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """Keeps only the layer's input, in host memory if there is an offloader."""
    if not torch.is_grad_enabled():
        return forward(hidden, *args, **kwargs)
    # The reentrant kind is the one that ZeRO-3 and tiling are built for.
    with offloader.saving() if offloader else nullcontext():
        return checkpoint(lambda inputs: forward(inputs, *args, **kwargs), _tracked(hidden), use_reentrant=True)


def _tiled(forward: Callable[[Tensor], Tensor], mlp: nn.Module, tiles: int, hidden: Tensor) -> Tensor:
    """Runs an MLP on one stretch of the sequence at a time."""
    from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP

    device = hidden.device.type
    autocast = partial(torch.autocast, device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))

    def run(_: nn.Module, tile: Tensor) -> Tensor:
        with autocast(cache_enabled=False):  # the backward pass runs it again, outside of the caller's
            return forward(tile.reshape(1, -1, tile.shape[-1])).reshape(tile.shape).to(tile.dtype)

    length = hidden.shape[1]
    padded = nn.functional.pad(hidden, (0, 0, 0, -length % tiles))  # under ZeRO-3 all ranks must make as many calls
    return TiledMLP.apply(run, mlp, _tracked(padded), tiles, list(mlp.parameters()))[:, :length]


def _tracked(hidden: Tensor) -> Tensor:
    """Above frozen embeddings nothing needs a gradient yet, and a layer that hides its weights would get none."""
    return hidden if hidden.requires_grad else hidden.detach().requires_grad_()
