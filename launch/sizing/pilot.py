"""A pilot: a few real episodes and one real update, timed. Nothing of it is kept."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from torch import nn

from ...configs.errors import MachineError
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ...envs.gate.admission import admit
from ...envs.pool.sources import Sources
from ...envs.progress import Progress
from ...envs.seeds import derive_seed
from ...training.algorithms.batch import Batch, trainable
from ...training.algorithms.ppo import PpoTrainer
from ...training.models.actor import load_actor, load_tokenizer
from ...training.models.hardware import Hardware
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
            drawn = ranks.on_main_process(lambda: sources.sample(math.ceil(count / repeats), seed, scratch / "tasks"))
            tasks = ranks.on_main_process(lambda: admit(drawn, (), recipe, progress, sources.generated))
        sampling = Sampling(config.temperature if config else recipe.eval.temperature)
        jobs = [Job(tasks[n // repeats % len(tasks)], derive_seed(seed, n), sampling) for n in range(count + 1)]
        with clock.timed("start"):
            rollouts = stack.enter_context(start_inference(recipe, hardware, scratch))
            # What only a first episode pays for would otherwise be multiplied by the whole run.
            rollouts.submit([Job(jobs.pop().task, seed, sampling, max_turns=1)]).result()
        with progress("pilot", count) as advance, clock.timed("rollout"):
            episodes = rollouts.submit(jobs, advance).result()
        if not (usable := trainable(episodes, "the pilot")):
            raise MachineError(f"the pilot's wrappers failed: {episodes[0].trajectory.verdict.reason}")
        with rollouts.policy.sampler.asleep():
            sizes = _update(recipe, config, usable, rollouts.policy.sampler, hardware, scratch, clock)
    return Pilot(
        episodes=count,
        passes=sum(episode.trajectory.verdict.success for episode in episodes),
        errors=sum(episode.trajectory.verdict.outcome == "error" for episode in episodes),
        turns=fmean(len(episode.trajectory.turns) for episode in episodes),
        hardware=str(hardware),
        start_s=clock["start"],
        gate_s=clock["gate"] / len(drawn),
        episode_s=clock["rollout"] / count,
        actor_s=clock["actor"] / len(usable),
        critic_s=clock.get("critic", 0.0) / len(usable),
        load_s=clock["load"],
        sync_s=clock["sync"],
        save_s=clock["save"],
        episode_bytes=fmean(len(json.dumps([e.record(), e.atif(recipe.model.name)])) for e in episodes),
        sizes=sizes,
    )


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
    settings = recipe.model
    config = config or RprConfig(kind="rpr", advantage="grpo", rollouts_per_task=2)  # as SFT does, it needs no critic
    with clock.timed("load"):
        load = partial(load_actor, settings.name, hardware, settings)
        ppo = PpoTrainer(config, load, None, recipe, hardware, clock.timed)
    model, critic, batch = ppo.model, ppo.critic, Batch(episodes, ppo.packer, [1.0] * len(episodes))
    with ppo.actor.resident(), clock.timed("sync"):  # before the update, so that a user's server keeps the base weights
        sampler.load(Weights(model, hardware.ranks), 1)
    with ppo.using_critic():
        ones = torch.ones_like(batch.sampler_logprobs)
        ppo.update_critic(batch, estimate := replace(ppo.estimate_advantages(batch), advantages=ones, targets=ones))
    ppo.update_actor(batch, estimate, afterwards=lambda _: None)
    with ppo.actor.resident(), clock.timed("save"):
        Weights(model, hardware.ranks).save(scratch / "actor")
    if hardware.ranks.is_main_process:
        load_tokenizer(settings.source).save_pretrained(scratch / "actor")
    actor_trained, critic_trained = _count(model, True), _count(critic.module, True) if critic else 0
    critic_bytes = hardware.weight_dtype().itemsize * _count(critic.module, False) if critic else 0
    ppo.close()
    saved = sum(file.stat().st_size for file in (scratch / "actor").iterdir())
    if settings.lora:
        return Sizes(saved + 4 * actor_trained, 4 * critic_trained, actor_trained, critic_trained)
    return Sizes(saved, critic_bytes, actor_trained, critic_trained)


def _count(module: nn.Module, only_trained: bool) -> int:
    """ZeRO-3 keeps a split parameter's whole size in `ds_numel`."""
    return sum(getattr(p, "ds_numel", p.numel()) for p in module.parameters() if p.requires_grad or not only_trained)
