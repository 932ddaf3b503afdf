"""SFT and PPO updates on fixed episodes, for comparing ways to run them. Also a script for a launcher's ranks."""

import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from transformers import AutoTokenizer

from scripted import MODEL, episode
from stages import context_of
from termrise.configs.schema import Recipe
from termrise.configs.stages import RprConfig, RsrSftConfig
from termrise.training.algorithms.batch import Batch, sample_of
from termrise.training.algorithms.update import update_actor, update_critic
from termrise.training.models import learner
from termrise.training.models.activations import choose_activations
from termrise.training.models.actor import Actor
from termrise.training.models.architecture import text_backbone
from termrise.training.models.critic import Critic
from termrise.training.models.frozen import FrozenLayers
from termrise.training.models.hardware import open_hardware
from termrise.training.models.packing import packer_for
from termrise.training.models.weights import Weights
from termrise.training.stage import State
from termrise.training.stages.sft import trainer as sft

# Five, so that they divide among neither two ranks nor three minibatches. One has more than a chunk of logits.
EPISODES = [
    episode([5, 6, 7], [8, 9], [10], [11, 12, 13]),
    episode([20, 21], [*range(30, 90)] * 5),
    episode([5, 6, 7], [8, 14], [10, 15], [11]),
    episode([5, 6, 7], [8, 9], [10], [11, 12, 13]),
    episode([5, 6, 7], [8]),
]


def recipe_of(model, keys):
    settings = {"name": model, "device": "cpu", "precision": "fp32", "micro_batch_tokens": 12} | keys.get("model", {})
    return Recipe(model=settings, parallel=keys.get("parallel", {}))


def run_updates(recipe, hardware):
    return {"sft": run_sft(recipe, hardware), "ppo": run_ppo(recipe, hardware)}


def run_sft(recipe, hardware):
    context = _context(recipe, hardware)
    model, examples = context.models.load_actor(State(recipe.model.name)), list(map(sample_of, EPISODES))
    with _recording(sft) as gradients, sft.fine_tuned(model, examples, RsrSftConfig(lr=1e-4, batch_size=4), context):
        return {"gradients": gradients, "weights": _weights(model, hardware)}


def run_ppo(recipe, hardware):
    context = _context(recipe, hardware)
    hardware, model, results = context.hardware, context.models.load_actor(State(recipe.model.name)), {}
    config = RprConfig(kind="rpr", minibatches=3, critic={"minibatches": 3})
    layers = 1 + recipe.model.freeze_layers
    modules = (
        Critic.start(model, layers, hardware, recipe.model),
        Actor(model, hardware, 0.8, choose_activations(model, recipe.model)),
    )
    FrozenLayers([modules[0].backbone, text_backbone(model)], recipe.model.freeze_layers, hardware)
    critic, actor = (learner.Learner(m, hardware, [{"params": m.parameters(), "lr": 1e-4}], 0.1) for m in modules)
    batch = Batch(EPISODES, packer_for(model, recipe, hardware))
    targets = torch.linspace(-1, 1, sum(batch.lengths), device=hardware.device)
    with _recording(learner) as results["gradients"]:
        for step in range(2):
            with critic.resident():
                if step == 0:
                    critic.fill(critic.module.head.bias, 0.5)
                results[f"values {step}"] = batch.predict(critic.model)
                update_critic(critic, batch, results[f"values {step}"], targets, config.critic)
            with actor.resident():
                batch.sampler_logprobs = batch.predict(lambda pack: actor.model(pack)[0])
                update = update_actor(actor, batch, targets, None, config)
                results[f"actor {step}"] = [update.old_logprobs, update.entropy, update.update.grad_norm]
    with actor.resident():
        results["weights"] = _weights(model, hardware)
        for useless in (0.0, float("nan")):
            assert update_actor(actor, batch, targets * useless, None, config).update.skipped_steps == 3
        torch.testing.assert_close(_weights(model, hardware), results["weights"], atol=0, rtol=0)
        assert update_actor(actor, batch, targets, None, config).update.skipped_steps == 0
    for closed in (actor, critic):
        closed.close()
    return results


def distance(gradient, expected):
    """Relative to the size of the expected one."""
    names = [name for name in expected if name != "loss"]
    flat = [torch.cat([part[name].float().cpu().flatten() for name in names]) for part in (gradient, expected)]
    return float((flat[0] - flat[1]).norm() / flat[1].norm())


def _context(recipe, hardware):
    template = SimpleNamespace(tokenizer=AutoTokenizer.from_pretrained(MODEL))
    rollouts = SimpleNamespace(policy=SimpleNamespace(template=template, sampler=None))
    return context_of(recipe, Path("unused"), replace(hardware, parallel=recipe.parallel), rollouts, None)


@contextmanager
def _recording(module):
    """Collects the loss and the whole gradient of every update."""
    gradients = []

    def accumulate(model, packs, loss_of, hardware, original=module.accumulate):
        loss = original(model, packs, loss_of, hardware)
        trained = {name.removeprefix("module."): p for name, p in model.named_parameters() if p.requires_grad}
        gradients.append({"loss": torch.tensor(loss)} | {name: _gradient(p, hardware) for name, p in trained.items()})
        return loss

    with patch.object(module, "accumulate", accumulate):
        yield gradients


def _weights(model, hardware):
    return {name: tensor.clone() for name, tensor in Weights(model, hardware.ranks).tensors()}


def _gradient(parameter, hardware):
    if hardware.parallel.strategy == "ddp":
        return parameter.grad.clone()
    from deepspeed.utils import safe_get_full_grad

    return safe_get_full_grad(parameter).clone()


if __name__ == "__main__":
    out, cases = Path(sys.argv[1]), json.loads(sys.argv[2])
    recipes = {name: recipe_of(*case) for name, case in cases.items()}
    first = next(iter(recipes.values()))
    with open_hardware(first.model, first.parallel) as hardware:
        for name, recipe in recipes.items():
            print("case", name, flush=True)
            dtype = torch.bfloat16 if recipe.model.precision == "bf16" else torch.float32
            results = run_updates(recipe, replace(hardware, dtype=dtype))
            torch.save(results, out / f"{name}-{hardware.ranks.rank}.pt")
