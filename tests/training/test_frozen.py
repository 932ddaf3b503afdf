"""Frozen layers run once for a batch, and that changes no result."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch

from termrise.configs.stages import RprConfig
from termrise.training.algorithms import ppo
from termrise.training.algorithms.batch import Batch
from termrise.training.models import frozen
from termrise.training.models.actor import load_actor
from termrise.training.models.architecture import text_backbone
from termrise.training.models.critic import Critic
from tiny_models import disturb, save_tiny
from updates import EPISODES, recipe_of

FROZEN = {"freeze_embeddings": True, "freeze_layers": 1}
CONFIG = RprConfig(kind="rpr", minibatches=2, actor_lr=1e-3, critic={"minibatches": 3, "lr": 1e-3})


def two_steps(recipe, cpu, critic=None):
    """What each step saw, and how many tokens went through a frozen layer in all."""
    model = load_actor(recipe.model.name, cpu, recipe.model)
    trainer = ppo.PpoTrainer(CONFIG, lambda: model, critic, recipe, cpu, lambda _: nullcontext())
    seen, tokens = [], []
    for backbone in (text_backbone(model), trainer.critic.module.backbone):
        backbone.layers[0].mlp.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].shape[1]))
    for _ in range(2):
        batch = Batch(EPISODES, trainer.packer, [1.0, -1.0, 0.5, 1.0, -0.5])  # no episode is passed over
        with trainer.using_critic():
            estimate = trainer.estimate_advantages(batch)
            metrics = trainer.update_critic(batch, estimate)
        metrics |= trainer.update_actor(batch, estimate, lambda _: None)
        names = "critic/grad_norm", "actor/grad_norm", "entropy", "logprob_gap"
        seen.append([estimate.values, torch.tensor([metrics[name] for name in names])])
    return seen, sum(tokens), sum(len(pack.ids) for pack in trainer.packer(batch._samples))


def unshared(*arguments):
    with patch.object(frozen, "_MOST_BYTES", 0):
        return two_steps(*arguments)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("llama", {}),
        ("llama", {"micro_batch_tokens": 2048, "activations": "recompute"}),
        ("qwen3", {"lora": {"rank": 2}}),
        ("qwen3_5", {}),
    ],
)
def test_critic_and_actor_share_one_pass_and_learn_the_same(kind, keys, tmp_path, cpu):
    recipe = recipe_of(save_tiny(kind, tmp_path), {"model": FROZEN | keys})
    (seen, tokens, in_a_pass), (expected, before, _) = two_steps(recipe, cpu), unshared(recipe, cpu)
    torch.testing.assert_close(seen, expected, atol=1e-4, rtol=1e-4)
    assert (tokens, before >= 4 * tokens) == (2 * in_a_pass, True)


def test_a_critic_whose_layers_differ_from_the_actors_runs_its_own(tmp_path, cpu):
    whole = recipe_of(save_tiny("llama", tmp_path / "model"), {})
    critic = Critic.start(load_actor(whole.model.name, cpu, whole.model), None, cpu, whole.model)
    disturb(critic)
    critic.write(tmp_path / "critic")
    arguments = recipe_of(whole.model.name, {"model": FROZEN}), cpu, tmp_path / "critic"
    torch.testing.assert_close(two_steps(*arguments), unshared(*arguments), atol=0, rtol=0)
