"""A script for a launcher's ranks: restores the checkpoint in one folder, takes a step, and saves it in others."""

import sys
from pathlib import Path
from unittest.mock import patch

from termrise.training.algorithms.batch import Batch
from termrise.training.models import learner, optimiser_state
from termrise.training.models.actor import load_actor
from termrise.training.models.critic import Critic
from termrise.training.models.hardware import open_hardware
from termrise.training.models.learner import Learner
from termrise.training.models.packing import packer_for
from termrise.training.models.zero import zero_config
from updates import EPISODES, recipe_of


def go_on(model, strategy, source, out):
    """A critic, since its head's bias has fewer values than there are ranks."""
    recipe = recipe_of(model, {"parallel": {"strategy": strategy}})
    with open_hardware(recipe.model, recipe.parallel) as hardware:
        critic = Critic.start(actor := load_actor(model, hardware, recipe.model), 2, hardware, recipe.model)
        learner = Learner(critic, hardware, [{"params": critic.parameters(), "lr": 1e-3}])
        (minibatch,) = Batch(EPISODES, packer_for(actor, recipe, hardware)).minibatches(1)
        if source:
            learner.load_checkpoint(source, "critic")
            learner.save_checkpoint(out / "restored", "critic")
        with learner.resident():
            learner.step(minibatch.packs, lambda pack: (learner.model(pack) - 1).square().sum())
        learner.save_checkpoint(out / "stepped", "critic")
        learner.close()


def keeping_small_weights(*arguments):
    """As on a GPU, where ZeRO-3 leaves small weights whole."""
    config = zero_config(*arguments)
    config["zero_optimization"]["stage3_param_persistence_threshold"] = 5000
    return config


if __name__ == "__main__":
    optimiser_state._FILE_BYTES = 100_000
    model, source, out, *strategies = sys.argv[1:]
    for strategy in strategies:
        with patch.object(learner, "zero_config", keeping_small_weights if strategy.endswith("-kept") else zero_config):
            go_on(model, strategy.removesuffix("-kept"), Path(source), Path(out, strategy))
