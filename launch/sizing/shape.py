"""A model's sizes, from its config.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.model import split_revision


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    vocabulary: int
    query_width: int
    normed_width: int
    """All that one layer normalises of one token."""
    mlp_width: int
    """What one token passes through, which in a mixture of experts is a few of them."""
    cache_values: int
    """Keys and values for one token, over all layers."""
    layer_parameters: int
    """Over all layers."""
    tied: bool
    max_tokens: int | None
    heads: int
    shares_prefixes: bool
    convolved_width: int = 0
    """Of a hybrid's recurrent layers: the queries, keys and values."""
    recurrent_width: int = 0
    """And their values alone."""

    @property
    def embedding(self) -> int:
        return self.vocabulary * self.width

    @property
    def parameters(self) -> int:
        """Without norms, biases and any vision tower."""
        return self.layer_parameters + self.embedding * (1 if self.tied else 2)

    def layer_adapter(self, rank: int) -> int:
        """LoRA's parameters in one layer, if its seven matrices are as in Llama."""
        return rank * (8 * self.width + 3 * self.query_width + 3 * self.mlp_width)


def read_shape(model: str) -> Shape:
    """Raises OSError, ValueError or KeyError if the config cannot be had or has other keys than Llama's and Qwen's."""
    if Path(model).is_dir():
        return shape_of(json.loads(Path(model, "config.json").read_bytes()))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    name, revision = split_revision(model)
    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    path = (
        cached if isinstance(cached, str) else hf_hub_download(name, "config.json", revision=revision, etag_timeout=5)
    )
    return shape_of(json.loads(Path(path).read_bytes()))


def shape_of(published: dict[str, Any]) -> Shape:
    config = {key: value for key, value in (published | published.get("text_config", {})).items() if value is not None}
    layers, width, heads = config["num_hidden_layers"], config["hidden_size"], config["num_attention_heads"]
    head_size = config.get("head_dim", width // heads)
    query, key = heads * head_size, config.get("num_key_value_heads", heads) * head_size
    recurrent = config.get("layer_types", []).count("linear_attention")
    gates = 1 if recurrent else 0  # the hybrids' attention has an output gate
    mixers = (layers - recurrent) * width * ((2 + gates) * query + 2 * key)
    keys = values = 0
    if recurrent:
        keys, values = (config[f"linear_num_{x}_heads"] * config[f"linear_{x}_head_dim"] for x in ("key", "value"))
        mixers += recurrent * width * (2 * keys + 3 * values)
    if experts := config.get("num_experts") or config.get("num_local_experts"):
        each = config.get("moe_intermediate_size") or config["intermediate_size"]
        shared = config.get("shared_expert_intermediate_size", 0)
        stored, active = experts * each + shared, config["num_experts_per_tok"] * each + shared
    else:
        stored = active = config["intermediate_size"]
    return Shape(
        layers=layers,
        width=width,
        vocabulary=config["vocab_size"],
        query_width=query,
        normed_width=2 * width + (query + key if config.get("model_type", "").startswith("qwen3") else 0),
        mlp_width=active,
        cache_values=2 * key * (layers - recurrent),
        layer_parameters=mixers + layers * 3 * width * stored,
        tied=config.get("tie_word_embeddings", False),
        max_tokens=config.get("max_position_embeddings"),
        heads=heads,
        shares_prefixes=_shares_prefixes(config),
        convolved_width=2 * keys + values,
        recurrent_width=values,
    )


def _shares_prefixes(config: dict[str, Any]) -> bool:
    """What `enable_packing` will find once the model is loaded."""
    slides = config.get("sliding_window") and config.get("use_sliding_window", True)
    kinds = set(config.get("layer_types", ["sliding_attention"] if slides else [])) - {"full_attention"}
    kinds -= {"linear_attention"} if config.get("model_type", "").startswith("qwen3_5") else set()
    return not (kinds or config.get("attn_logit_softcapping") or config.get("kv_lora_rank"))
