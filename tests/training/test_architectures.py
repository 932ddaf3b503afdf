import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

from scripted import read_lines
from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.configs.model import ModelConfig
from termrise.configs.scale import LoraConfig
from termrise.configs.schema import Recipe
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import Actor, check_routing, load_model
from termrise.training.models.architecture import enable_packing, output_logits, text_backbone
from termrise.training.models.critic import Critic
from termrise.training.models.packing import packer_for
from termrise.training.models.scoring import TokenScorer
from termrise.training.models.weights import Weights
from termrise.training.runner import runner
from termrise.training.runner.checks import check_recipe
from termrise.training.samplers.adapted import AdaptedSampler
from termrise.training.samplers.in_process import InProcessSampler
from tiny_models import FAMILIES, actor_from, disturb, logprob_gaps, sampled_episodes, save_tiny

PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 11]]
PUBLISHED = ["llama", "qwen3", "qwen3_moe", "qwen3_5"]


@pytest.mark.parametrize("lora", [None, LoraConfig(rank=2)], ids=["full", "lora"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_sampler_trainer_and_saved_critic_agree(kind, lora, cpu, tmp_path):
    folder = save_tiny(kind, tmp_path / "actor")
    model, config = actor_from(folder, cpu, lora=lora), ModelConfig(name=folder, lora=lora)
    packer = packer_for(model, Recipe(model=config), cpu)
    assert bool(packer.budget) == (kind != "gemma2")

    sampler = InProcessSampler(load_model(folder, torch.float32), 256, False)
    if lora:
        sampler = AdaptedSampler(folder, config, cpu, 256, False)
    disturb(model)
    assert logprob_gaps(model, sampled_episodes(sampler, PROMPTS), cpu).max() > 1e-2
    sampler.load(Weights(model, cpu.ranks), sampler.version + 1)
    batch = Batch(sampled_episodes(sampler, PROMPTS), packer)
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
def test_weights_are_saved_and_sent_in_the_published_layout(kind, lora, cpu, tmp_path, monkeypatch):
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
    monkeypatch.setattr("termrise.training.models.weights._FILE_BYTES", 100_000)
    weights.save(tmp_path / "in-parts")
    assert len(list(tmp_path.glob("in-parts/model-*.safetensors"))) > 2
    torch.testing.assert_close(
        *(load_model(str(tmp_path / n), torch.float32).state_dict() for n in ("in-parts", "saved"))
    )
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


def test_rpr_refuses_experts_in_bf16_before_any_rollout(tokenizer, tmp_path, easy_recipe, cpu):
    keys = [f"model.name={save_tiny('qwen3_moe', tmp_path / 'model', tokenizer)}", "model.precision=bf16"]
    recipe, bf16 = load_recipe(str(easy_recipe), keys), replace(cpu, dtype=torch.bfloat16)
    with pytest.raises(UserError, match=r"mixture of experts.*allow_routing_mismatch"):
        runner.train(recipe, check_recipe(recipe), bf16)
    assert not list(tmp_path.glob("run/stages/*"))
    check_routing(load_recipe(str(easy_recipe), [*keys, "model.allow_routing_mismatch=true"]).model, bf16)


@pytest.mark.parametrize(("kind", "size", "fault"), [("gemma2", 2, "cannot be split"), ("qwen3_5", 4, "2 heads")])
def test_a_model_that_sequence_parallelism_cannot_split_is_refused(kind, size, fault, tmp_path):
    with pytest.raises(UserError, match=rf"parallel\.sequence_parallel: .*{fault}"):
        enable_packing(text_backbone(load_model(save_tiny(kind, tmp_path), torch.float32)), size)


def test_an_fp32_head_does_not_round_large_logits(cpu, tmp_path):
    bf16 = replace(cpu, dtype=torch.bfloat16)
    model = load_model(save_tiny("qwen3", tmp_path), torch.bfloat16)
    hidden, targets = (20 * torch.randn(200, 64)).bfloat16(), torch.arange(200) % 100
    exact = (hidden.double() @ model.lm_head.weight.double().T).log_softmax(-1)[range(200), targets]
    errors = {}
    for in_fp32 in (False, True):
        trained = TokenScorer(model, 1.0, replace(bf16, fp32_head=in_fp32))(hidden, targets)[0]
        sampled = output_logits(model, hidden, in_fp32).log_softmax(-1)[range(200), targets]
        torch.testing.assert_close(trained, sampled)
        gradients = [torch.autograd.grad(x.sum(), model.lm_head.weight, retain_graph=True)[0] for x in (trained, exact)]
        assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[1].norm()
        errors[in_fp32] = (trained - exact).abs().max()
    assert errors[True] < 1e-3 < 0.05 < errors[False]
