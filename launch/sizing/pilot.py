"""A pilot: a few real episodes and one real update, timed. Nothing of it is kept."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

import torch
from torch import nn

from ...configs.errors import MachineError, UserError
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ...envs.gate.admission import admit
from ...envs.pool.sample import sample_tasks
from ...envs.pool.sources import Sources
from ...envs.progress import Progress
from ...envs.seeds import derive_seed
from ...training.algorithms.batch import Batch
from ...training.algorithms.update import update_actor, update_critic
from ...training.models.actor import Actor, load_actor, load_tokenizer
from ...training.models.architecture import has_plain_attention
from ...training.models.critic import Critic
from ...training.models.hardware import Hardware
from ...training.models.learner import Learner
from ...training.models.packing import Packer
from ...training.models.weights import Weights
from ...training.rollout.episode import Episode
from ...training.rollout.loop import Job
from ...training.rollout.messages import Sampling
from ...training.rollout.sampler import Sampler
from ...training.samplers.inference import start_inference
from .disk import Sizes
from .projection import Pilot


class _Clock(dict[str, float]):
    def __init__(self, hardware: Hardware) -> None:
        self._device = hardware.device

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self[name] = self.get(name, 0.0) + time.monotonic() - started


def run_pilot(
    recipe: Recipe, sources: Sources, count: int, hardware: Hardware, scratch: Path, progress: Progress
) -> Pilot:
    """With the keys of the recipe's first RPR stage. All ranks must see `scratch`."""
    config = next((stage for stage in recipe.stages if isinstance(stage, RprConfig)), None)
    repeats = config.rollouts_per_task if config else 1
    clock, ranks, seed = _Clock(hardware), hardware.ranks, derive_seed(recipe.run.seed, "pilot")
    with ExitStack() as stack:
        with clock.timed("gate"):
            drawn = ranks.on_main_process(
                lambda: sample_tasks(sources, math.ceil(count / repeats), seed, scratch / "tasks")
            )
            admitted = ranks.on_main_process(
                lambda: admit({"train": drawn}, (), recipe, progress, None, sources.generated)
            )
        tasks, sampling = admitted[0]["train"], Sampling(config.temperature if config else recipe.eval.temperature)
        jobs = [Job(tasks[n // repeats % len(tasks)], derive_seed(seed, n), sampling) for n in range(count + 1)]
        with clock.timed("start"):
            rollouts = stack.enter_context(start_inference(recipe, hardware, scratch))
            # What only a first episode pays for would otherwise be multiplied by the whole run.
            rollouts.submit([Job(jobs.pop().task, seed, sampling, max_turns=1)]).result()
        with progress("pilot", count) as advance, clock.timed("rollout"):
            episodes = rollouts.submit(jobs, advance).result()
        trainable = _trainable(episodes)
        with rollouts.policy.sampler.asleep():
            sizes = _update(recipe, config, trainable, rollouts.policy.sampler, hardware, scratch, clock)
    return Pilot(
        episodes=count,
        passes=sum(episode.trajectory.verdict.success for episode in episodes),
        errors=sum(episode.trajectory.verdict.outcome == "error" for episode in episodes),
        turns=fmean(len(episode.trajectory.turns) for episode in episodes),
        hardware=str(hardware),
        start_s=clock["start"],
        gate_s=clock["gate"] / len(drawn),
        episode_s=clock["rollout"] / count,
        actor_s=clock["actor"] / len(trainable),
        critic_s=clock.get("critic", 0.0) / len(trainable),
        load_s=clock["load"],
        sync_s=clock["sync"],
        save_s=clock["save"],
        episode_bytes=fmean(len(json.dumps([e.record(), e.atif(recipe.model.name)])) for e in episodes),
        sizes=sizes,
    )


def _trainable(episodes: Sequence[Episode]) -> list[Episode]:
    if usable := [episode for episode in episodes if episode.trainable]:
        return usable
    first = episodes[0].trajectory
    if first.stop == "tokens":
        raise UserError(f"rollout.max_context_tokens: the prompt of {first.task} fills it; raise it")
    raise MachineError(f"no episode of the pilot can be trained on. {first.task}: {first.verdict.reason}")


def _update(
    recipe: Recipe,
    config: RprConfig | None,
    episodes: Sequence[Episode],
    sampler: Sampler,
    hardware: Hardware,
    scratch: Path,
    clock: _Clock,
) -> Sizes:
    """A PPO step. Every advantage is 1, which costs the same, since a zero gradient would skip the optimiser."""
    settings, critic, reference = recipe.model, None, None
    config = config or RprConfig(kind="rpr", advantage="grpo", rollouts_per_task=2)  # as SFT does, it needs no critic
    with clock.timed("load"):
        model = load_actor(settings.name, hardware, settings)
        if config.advantage == "gae":
            module = Critic.start(model, config.critic.layers, hardware, settings)
            critic = Learner(module, hardware, [{"params": module.parameters(), "lr": config.critic.lr}])
        scorer = Actor(model, hardware, config.temperature, settings.activations)
        actor = Learner(scorer, hardware, [{"params": scorer.parameters(), "lr": config.actor_lr}])
        if config.kl_coef:
            reference = Learner(Actor(load_actor(settings.name, hardware, settings), hardware), hardware)
    budget = settings.micro_batch_tokens if has_plain_attention(model) else 0
    batch = Batch(episodes, Packer(budget, hardware.device, hardware.ranks))
    ones, reference_logprobs = torch.ones_like(batch.sampler_logprobs), None
    if critic:
        with clock.timed("critic"), critic.resident():
            update_critic(critic, batch, batch.predict(critic.model), ones, config.critic)
    if reference:
        with clock.timed("actor"), reference.resident():
            reference_logprobs = batch.predict(lambda pack: reference.model(pack)[0])
    with actor.resident():
        with clock.timed("sync"):  # before the update, so that a user's server is left with the base weights
            sampler.load(Weights(model, hardware.ranks))
        with clock.timed("actor"):
            update_actor(actor, batch, ones, reference_logprobs, config)
        with clock.timed("save"):
            Weights(model, hardware.ranks).save(scratch / "actor")
    if hardware.ranks.is_main_process:
        load_tokenizer(settings.source).save_pretrained(scratch / "actor")
    actor_trained, critic_trained = _count(model, True), _count(critic.module, True) if critic else 0
    critic_bytes = hardware.weight_dtype().itemsize * _count(critic.module, False) if critic else 0
    for learner in filter(None, (actor, critic, reference)):
        learner.close()
    saved = sum(file.stat().st_size for file in (scratch / "actor").iterdir())
    if settings.lora:
        return Sizes(saved + 4 * actor_trained, 4 * critic_trained, actor_trained, critic_trained)
    return Sizes(saved, critic_bytes, actor_trained, critic_trained)


def _count(module: nn.Module, only_trained: bool) -> int:
    """ZeRO-3 keeps a split parameter's whole size in `ds_numel`."""
    return sum(getattr(p, "ds_numel", p.numel()) for p in module.parameters() if p.requires_grad or not only_trained)
