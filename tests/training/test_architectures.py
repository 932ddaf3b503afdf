import asyncio
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from scripted import episode
from termrise.training.models.actor import Actor, load_actor
from termrise.training.models.architecture import has_plain_attention
from termrise.training.models.critic import Critic
from termrise.training.models.packing import Packer
from termrise.training.rollout.episode import Segment
from termrise.training.rollout.in_process import InProcessSampler
from termrise.training.rollout.sampler import Request
from termrise.training.rpr.batch import Batch

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}


@pytest.mark.parametrize(
    ("kind", "settings", "packs"),
    [
        ("qwen2", {}, True),
        ("qwen3_moe", EXPERTS, True),
        ("granite", {"logits_scaling": 3.0}, True),
        ("gemma2", {"sliding_window": 4, "final_logit_softcapping": 1.0}, False),
        ("qwen3_5_text", {**LINEAR, "layer_types": ["linear_attention", "full_attention"]}, False),
    ],
)
def test_sampler_trainer_and_saved_critic_agree(kind, settings, packs, cpu, tmp_path):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=100, num_hidden_layers=2, initializer_range=0.2, **SIZES, **settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "actor")
    model = load_actor(str(tmp_path / "actor"), cpu)
    assert has_plain_attention(model) == packs

    sampler, episodes = InProcessSampler(model, torch.float32, 256, False), []
    for prompt in ([5, 6, 7, 8, 9, 10], [5, 6, 11]):
        reply = asyncio.run(sampler.sample(Request(prompt, 6, frozenset(), 1.0, 1.0, 0)))
        start = episode(prompt)
        episodes.append(replace(start, segments=(Segment((*start.segments[0].spans, reply)),)))
    batch = Batch(episodes, Packer(64 if packs else 0, cpu.device))
    trained = batch.predict(lambda pack: Actor(model, cpu)(pack)[0])
    torch.testing.assert_close(trained, batch.sampler_logprobs, atol=1e-3, rtol=0)

    critic = Critic.from_actor(model, 1, cpu)
    torch.nn.init.normal_(critic.head.weight)
    critic.save(tmp_path / "critic")
    torch.testing.assert_close(batch.predict(Critic.load(tmp_path / "critic", cpu)), batch.predict(critic))
