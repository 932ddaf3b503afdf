from dataclasses import replace

import peft
import pytest
import torch

from scripted import episode
from termrise.configs.errors import UserError
from termrise.configs.model import ModelConfig
from termrise.configs.scale import LoraConfig
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import load_actor, load_model, write_actor
from termrise.training.models.critic import Critic
from termrise.training.models.packing import Packer
from termrise.training.models.weights import Weights
from termrise.training.samplers.adapted import AdaptedSampler
from termrise.training.samplers.in_process import InProcessSampler
from tiny_models import actor_from, disturb, logprob_gaps, sampled_episodes

EPISODES = [episode([5, 6, 7], [8, 9])]


def test_actor_and_critic_are_two_adapters_on_one_copy_of_the_weights(tiny_folder, cpu):
    config = ModelConfig(name=str(tiny_folder), lora=LoraConfig())
    actor = load_actor(config.name, cpu, config)
    critic = Critic.start(actor, None, cpu, config)
    of_actor = {parameter.data_ptr() for parameter in actor.parameters()}
    assert all((parameter.data_ptr() in of_actor) != parameter.requires_grad for parameter in critic.parameters())
    assert {name.split(".")[-3] for name, p in actor.named_parameters() if p.requires_grad} == {"lora_A", "lora_B"}

    batch, before = Batch(EPISODES, Packer(0, cpu.device)), logprob_gaps(actor, EPISODES, cpu)
    disturb(critic)
    values = batch.predict(critic)
    assert torch.equal(logprob_gaps(actor, EPISODES, cpu), before)
    disturb(actor)
    assert torch.equal(batch.predict(critic), values)
    assert not torch.equal(logprob_gaps(actor, EPISODES, cpu), before)


def test_the_next_stage_goes_on_with_the_adapter_and_the_unchanged_base(tiny_folder, tokenizer, cpu, tmp_path):
    config = ModelConfig(name=str(tiny_folder), lora=LoraConfig(targets=("q_proj",)))
    actor = load_actor(config.name, cpu, config)
    disturb(actor)
    write_actor(Weights(actor, cpu.ranks), tokenizer, tmp_path, {})
    torch.testing.assert_close(
        load_actor(str(tmp_path), cpu, config, 1).state_dict(), actor.state_dict(), atol=0, rtol=0
    )
    torch.testing.assert_close(*(logprob_gaps(model, EPISODES, cpu) for model in (actor, actor_from(tmp_path, cpu))))


def test_an_unknown_target_is_named(tiny_folder, cpu):
    with pytest.raises(UserError, match=r'model\.lora\.targets: .*"qproj"; did you mean "q_proj"'):
        actor_from(tiny_folder, cpu, lora={"targets": "qproj"})


@pytest.mark.parametrize("size", [0, 0.001, 0.01])
def test_a_merge_in_bf16_keeps_a_small_update(size, cpu):
    torch.manual_seed(0)
    model = peft.inject_adapter_in_model(
        peft.LoraConfig(target_modules=["0"]), torch.nn.Sequential(torch.nn.Linear(512, 512))
    )
    layer = model[0].requires_grad_(False)
    base = layer.base_layer.bfloat16().weight.float()
    up, down = layer.lora_B["default"].weight.normal_(), layer.lora_A["default"].weight
    update = up.mul_(size * base.norm() / (up @ down).norm()) @ down
    first, second = (dict(Weights(model, cpu.ranks).tensors())["0.weight"] for _ in range(2))
    change = first.float() - base
    assert (first.dtype, torch.equal(first, second), bool(change.any())) == (torch.bfloat16, True, size > 0)
    assert float((change * update).sum()) == pytest.approx(float(update.square().sum()), rel=0.03)


def test_the_sampler_shares_the_frozen_weights_and_evaluates_the_merged_model(tiny_folder, tokenizer, cpu, tmp_path):
    config, bf16 = ModelConfig(name=str(tiny_folder), lora=LoraConfig()), replace(cpu, dtype=torch.bfloat16)
    sampler, actor = AdaptedSampler(config.name, config, bf16, 64, False), load_actor(config.name, bf16, config)
    of_sampler = {parameter.data_ptr() for parameter in sampler._model.parameters()}
    assert all((parameter.data_ptr() in of_sampler) != parameter.requires_grad for parameter in actor.parameters())

    def logprobs(sampler):
        return sampled_episodes(sampler, [[5, 6, 7]])[0].replies[0].logprobs.tolist()

    disturb(actor)
    sampler.load(Weights(actor, cpu.ranks), 1)
    write_actor(Weights(actor, cpu.ranks), tokenizer, tmp_path, {})
    adapted = logprobs(sampler)
    with sampler.as_saved(str(tmp_path)):
        merged = logprobs(sampler)
    assert merged == logprobs(InProcessSampler(load_model(str(tmp_path), torch.bfloat16), 64, False))
    assert logprobs(sampler) == adapted != merged
