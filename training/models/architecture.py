"""What differs between model architectures."""

import inspect

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers import PreTrainedConfig, PreTrainedModel

from ...configs.errors import UserError
from .attention import PACKED
from .recurrence import pack_recurrence, recurrent_layers


def text_backbone(model: PreTrainedModel) -> PreTrainedModel:
    """The layers between token ids and the output head, also of a model that has a vision tower beside them."""
    return getattr(model.base_model, "language_model", model.base_model)


def freeze_bottom(backbone: PreTrainedModel, layers: int) -> None:
    """Leaves the first layers untrained, so that the backward pass ends above them."""
    have = len(getattr(backbone, "layers", ()))
    if layers and layers >= have:
        raise UserError(f"model.freeze_layers: that is all {have} layers of the actor or the critic; lower it")
    for index in range(layers):
        backbone.layers[index].requires_grad_(False)


def enable_packing(backbone: PreTrainedModel, sequence_parallel: int) -> None:
    """Lets sequences share one row, if the architecture allows it. A row can be split among ranks only then."""
    config = backbone.config
    packs = has_plain_attention(backbone) or _is_hybrid(backbone)
    if packs:
        backbone.set_attn_implementation(PACKED)
        pack_recurrence(backbone)
    if sequence_parallel == 1:
        return
    if not packs:
        raise UserError(f"parallel.sequence_parallel: a {config.model_type} model cannot be split; set it to 1")
    for heads in (config.num_attention_heads, *(layer.num_k_heads for layer in recurrent_layers(backbone))):
        if heads % sequence_parallel:
            raise UserError(f"parallel.sequence_parallel: must divide the model's {heads} heads; choose such a number")


def _is_hybrid(backbone: PreTrainedModel) -> bool:
    """Whether it has only plain attention and recurrent layers that we can pack."""
    kinds, layers = getattr(backbone.config, "layer_types", None) or [], recurrent_layers(backbone)
    takes_runs = bool(layers) and "kwargs" in inspect.signature(type(layers[0]).forward).parameters
    return takes_runs and len(layers) + kinds.count("full_attention") == len(kinds)


def has_plain_attention(model: PreTrainedModel) -> bool:
    """Whether a mask alone decides what each token sees."""
    config = model.config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ["sliding" if getattr(config, "sliding_window", None) else ""])
    return (
        layers <= {"", "full_attention"}
        and model.is_backend_compatible()
        and config._attn_implementation in ("sdpa", PACKED)
        and not getattr(model, "_is_stateful", False)
        and not getattr(config, "attn_logit_softcapping", None)
        and not getattr(config, "kv_lora_rank", None)
    )


def has_experts(config: PreTrainedConfig) -> bool:
    return bool(getattr(config.get_text_config(), "num_experts_per_tok", None))


def finish_logits(config: PreTrainedConfig, products: Tensor) -> Tensor:
    """The output head's products -> fp32 logits, each [tokens, vocabulary]. `load_actor` checks the result."""
    logits = products.float()
    scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
    if scale != 1:
        logits = logits * scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = cap * (logits / cap).tanh()
    return logits


def head_products(hidden: Tensor, weight: Tensor, bias: Tensor | None, in_fp32: bool) -> Tensor:
    """hidden [tokens, width] -> [tokens, vocabulary]. A GPU sums in fp32 anyway, and need only skip the rounding."""
    if not in_fp32 or hidden.dtype == torch.float32:
        return linear(hidden, weight, bias)
    if hidden.is_cuda:
        products = torch.mm(hidden, weight.T, out_dtype=torch.float32)
    else:
        products = linear(hidden.float(), weight.float())
    return products if bias is None else products + bias


def output_logits(model: PreTrainedModel, hidden: Tensor, fp32_head: bool = False) -> Tensor:
    """hidden [tokens, width] -> fp32 logits [tokens, vocabulary]"""
    head = model.get_output_embeddings()
    return finish_logits(model.config.get_text_config(), head_products(hidden, head.weight, head.bias, fp32_head))
