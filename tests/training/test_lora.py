import pytest
import torch

from scripted import episode
from termrise.configs.errors import UserError
from termrise.configs.model import ModelConfig
from termrise.configs.scale import LoraConfig
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import load_actor, write_actor
from termrise.training.models.critic import Critic
from termrise.training.models.packing import Packer
from termrise.training.models.weights import Weights
from tiny_models import actor_from, disturb, logprob_gaps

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
