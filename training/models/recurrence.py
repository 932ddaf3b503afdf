"""The hybrid Qwen models' recurrent layers within a pack. A run starts from the state in which its prefix ends."""

import sys
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, softplus
from transformers.activations import ACT2FN

from .attention import Runs

_MOST_PIECE_TOKENS = 16384  # bounds the kernels' workspace


def recurrent_layers(backbone: nn.Module) -> list[Any]:
    return [module for module in backbone.modules() if hasattr(module, "in_proj_qkv") and hasattr(module, "A_log")]


def pack_recurrence(backbone: nn.Module) -> None:
    """Changes the layers in place. Without a pack they do as they did."""
    for layer in recurrent_layers(backbone):
        layer.forward = partial(_mix, layer)


def _mix(layer: Any, hidden_states: Tensor, *args: Any, runs: Runs | None = None, **options: Any) -> Tensor:
    """[1, tokens, width] -> the same. Each weight's module is called once, however many runs there are, for ZeRO-3."""
    if runs is None:
        return type(layer).forward(layer, hidden_states, *args, **options)
    query, key, value = layer.in_proj_qkv(hidden_states).split([layer.key_dim, layer.key_dim, layer.value_dim], -1)
    query, key = (part.unflatten(-1, (-1, layer.head_k_dim)) for part in (query, key))
    gates = [project(hidden_states)[..., None] for project in (layer.in_proj_b, layer.in_proj_a)]
    value = torch.cat([value.unflatten(-1, (-1, layer.head_v_dim)), *gates], -1)  # so that they travel with their heads
    mixed = runs.group.over_whole_row(partial(_recur, layer, runs), query, key, value)
    mixed, gate = (part.reshape(-1, layer.head_v_dim) for part in (mixed, layer.in_proj_z(hidden_states)))
    return layer.out_proj(layer.norm(mixed, gate).reshape(*hidden_states.shape[:2], -1))


def _recur(layer: Any, runs: Runs, query: Tensor, key: Tensor, value_and_gates: Tensor) -> Tensor:
    """Each is [1, tokens, heads, size]. The delta rule is transformers', which uses the kernel if it is installed."""
    own, module = runs.group.own_heads, sys.modules[type(layer).__module__]
    delta_rule = getattr(layer, "chunk_gated_delta_rule", None) or module.torch_chunk_gated_delta_rule
    filters = [own(part) for part in layer.conv1d.weight.split([layer.key_dim, layer.key_dim, layer.value_dim])]
    widths, weight, reach = [len(part) for part in filters], torch.cat(filters), layer.conv_kernel_size - 1
    rate, bias, repeats = own(layer.A_log).float().exp(), own(layer.dt_bias), layer.num_v_heads // layer.num_k_heads

    pieces = _pieces(runs)
    lengths, needed = [end - start for start, end, _ in pieces], {fork for _, _, fork in pieces}
    # By the place where a piece ends: the convolution's last inputs, and the recurrent state.
    pasts: dict[int, tuple[Tensor, Tensor | None]] = {0: (query.new_zeros(1, reach, sum(widths)), None)}
    outputs = []
    for (_, end, fork), *parts in zip(
        pieces, *(x.split(lengths, 1) for x in (query, key, value_and_gates)), strict=True
    ):
        value, beta, decay = parts[2].split([layer.head_v_dim, 1, 1], -1)
        tail, state = pasts[fork]
        inputs = torch.cat([tail, torch.cat([part.flatten(2) for part in (*parts[:2], value)], -1)], 1)
        convolved = ACT2FN[layer.activation](conv1d(inputs.mT, weight, groups=len(weight))).mT
        q, k, v = convolved.split(widths, -1)
        q, k = (part.unflatten(-1, (-1, layer.head_k_dim)).repeat_interleave(repeats, 2) for part in (q, k))
        output, state = delta_rule(
            *(q, k, v.unflatten(-1, (-1, layer.head_v_dim))),
            g=-rate * softplus(decay.squeeze(-1).float() + bias),
            beta=beta.squeeze(-1).sigmoid(),
            initial_state=state,
            output_final_state=end in needed,
            use_qk_l2norm_in_kernel=True,
        )
        pasts[end] = inputs[:, -reach:].clone(), state
        outputs.append(output)
    return torch.cat(outputs, 1)


def _pieces(runs: Runs) -> list[tuple[int, int, int]]:
    """The runs, cut wherever another forks off. Each piece has a start, an end, and the end of the one it follows."""
    *starts, total = 0, *accumulate(runs.lengths)
    forks = dict(zip(starts, runs.forks, strict=True))
    cuts = sorted({*starts, *runs.forks, *range(0, total, _MOST_PIECE_TOKENS), total})
    return [(start, end, forks.get(start, start)) for start, end in pairwise(cuts)]
