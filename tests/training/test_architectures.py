import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

from scripted import read_lines
from termrise.configs.model import ModelConfig
from termrise.configs.scale import LoraConfig
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import Actor, load_model
from termrise.training.models.architecture import has_plain_attention
from termrise.training.models.critic import Critic
from termrise.training.models.packing import Packer
from termrise.training.models.weights import Weights
from termrise.training.samplers.in_process import InProcessSampler
from tiny_models import FAMILIES, actor_from, disturb, logprob_gaps, sampled_episodes, save_tiny

PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 11]]
PUBLISHED = ["llama", "qwen3", "qwen3_moe", "qwen3_5"]


@pytest.mark.parametrize("lora", [None, LoraConfig(rank=2)], ids=["full", "lora"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_sampler_trainer_and_saved_critic_agree(kind, lora, cpu, tmp_path):
    folder = save_tiny(kind, tmp_path / "actor")
    model, config = actor_from(folder, cpu, lora=lora), ModelConfig(name=folder, lora=lora)
    packs = has_plain_attention(model)
    assert packs == (kind not in ("gemma2", "qwen3_5"))

    sampler = InProcessSampler(load_model(folder, torch.float32), 256, False)
    disturb(model)
    assert logprob_gaps(model, sampled_episodes(sampler, PROMPTS), cpu).max() > 1e-2
    sampler.load(Weights(model, cpu.ranks), sampler.version + 1)
    batch = Batch(sampled_episodes(sampler, PROMPTS), Packer(64 if packs else 0, cpu.device))
    trained = batch.predict(lambda pack: Actor(model, cpu)(pack)[0])
    torch.testing.assert_close(trained, batch.sampler_logprobs, atol=1e-3, rtol=0)

    critic = Critic.start(model, 1, cpu, config)
    disturb(critic)
    critic.write(tmp_path / "critic")
    assert batch.predict(critic).std() > 0
    torch.testing.assert_close(
        batch.predict(Critic.load(tmp_path / "critic", model, cpu, config)), batch.predict(critic)
    )


@pytest.mark.parametrize("lora", [None, LoraConfig(rank=2)], ids=["full", "lora"])
@pytest.mark.parametrize("kind", PUBLISHED)
def test_weights_are_saved_and_sent_in_the_published_layout(kind, lora, cpu, tmp_path):
    original = Path(save_tiny(kind, tmp_path / "original"))
    model = actor_from(original, cpu, lora=lora)
    disturb(model)
    weights = Weights(model, cpu.ranks)
    weights.save(tmp_path / "saved")
    before, saved = (load_file(folder / "model.safetensors") for folder in (original, tmp_path / "saved"))
    assert saved.keys() == before.keys()
    configs = [json.loads((folder / "config.json").read_text()) for folder in (original, tmp_path / "saved")]
    assert configs[0]["architectures"] == configs[1]["architectures"]
    torch.testing.assert_close(dict(weights.published()), saved)
    assert list(weights.published_shapes()) == [(name, tensor.shape) for name, tensor in weights.published()]
    if lora:
        weights.save_adapter(tmp_path / "adapter")
        ids = torch.tensor(PROMPTS[:1])
        by_peft = PeftModel.from_pretrained(load_model(str(original), torch.float32), tmp_path / "adapter")
        merged = load_model(str(tmp_path / "saved"), torch.float32)
        torch.testing.assert_close(by_peft(input_ids=ids).logits, merged(input_ids=ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("kind", "lora"), [*((kind, None) for kind in PUBLISHED), ("qwen3_5", {"rank": 2})])
def test_a_family_goes_through_rollout_sft_ppo_and_saving(kind, lora, tokenizer, tmp_path, train, easy_recipe):
    folder = save_tiny(kind, tmp_path / "model", tokenizer)
    stages = train(easy_recipe, f"model.name={folder}", f"model.lora={json.dumps(lora)}")
    saved = [
        load_file(f"{path}/model.safetensors")
        for path in (folder, *(tmp_path / "run" / s["actor"] for s in stages[1:]))
    ]
    name = next(name for name in saved[0] if name.endswith("layers.1.self_attn.o_proj.weight"))
    assert saved[0].keys() == saved[1].keys() == saved[2].keys()
    assert not torch.equal(saved[0][name], saved[1][name])
    assert not torch.equal(saved[1][name], saved[2][name])
    gaps = [row["logprob_gap"] for row in read_lines(tmp_path / "run/metrics.jsonl") if row["phase"] == "ppo"]
    assert len(gaps) == 2
    assert max(gaps) < 1e-3
    shutil.rmtree(tmp_path / "run")
