"""Random models that are small enough for any test, saved as their families are published."""

import asyncio
from dataclasses import replace

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from scripted import episode
from termrise.configs.model import ModelConfig
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import Actor, load_actor
from termrise.training.models.packing import Packer
from termrise.training.rollout.episode import Segment
from termrise.training.rollout.sampler import Request

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
LINEAR = {
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
HYBRID = {
    **LINEAR,
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1, "out_hidden_size": 64}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {"num_key_value_heads": 1},
    "qwen3": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "qwen3_5": HYBRID,
    "granite": {"logits_scaling": 3.0},
    "gemma2": {"sliding_window": 4, "final_logit_softcapping": 1.0},
}


def save_tiny(kind, folder, tokenizer=None, seed=0):
    torch.manual_seed(seed)
    text = {"vocab_size": len(tokenizer) if tokenizer else 100, "num_hidden_layers": 2, "initializer_range": 0.1}
    text |= SIZES | FAMILIES[kind]
    if kind == "qwen3_5":
        config = AutoConfig.for_model(kind, text_config=text, vision_config=VISION)
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    else:
        AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **text)).save_pretrained(folder)
    if tokenizer:
        tokenizer.save_pretrained(folder)
    return str(folder)


def actor_from(folder, hardware, **keys):
    return load_actor(str(folder), hardware, ModelConfig(name=str(folder), **keys))


@torch.no_grad()
def disturb(model, scale=0.05):
    """Stands in for training: moves every trained weight."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(scale * torch.randn_like(parameter))


def sampled_episodes(sampler, prompts, tokens=8, temperature=1.0):
    async def run():
        requests = [Request(p, tokens, frozenset(), temperature, 1.0, index, index) for index, p in enumerate(prompts)]
        return await asyncio.gather(*map(sampler.sample, requests))

    return [with_reply(prompt, reply) for prompt, reply in zip(prompts, asyncio.run(run()), strict=True)]


def with_reply(prompt, reply):
    start = episode(prompt)
    return replace(start, segments=(Segment((*start.segments[0].spans, reply)),))


def logprob_gaps(model, episodes, hardware, temperature=1.0):
    """[tokens] How far the sampler's log-probs are from what the trainer makes of the same tokens."""
    batch = Batch(episodes, Packer(0, hardware.device))
    actor = Actor(model, hardware, temperature)
    return (batch.predict(lambda pack: actor(pack)[0]) - batch.sampler_logprobs).abs()
