"""The RPR stage. Each step is: roll out, score, advantages, update."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from statistics import fmean

import torch
from torch import Tensor

from ...configs.errors import MachineError, UserError
from ...configs.plugins import resolve
from ...configs.stages import RprStage
from ...rewards.divisors import Divisors
from ...rewards.functions import REWARDS
from ..growth.evolve import Grower
from ..models.actor import Actor
from ..models.critic import Critic
from ..models.learner import Learner
from ..rollout.episode import Episode
from ..rollout.loop import Job
from ..rollout.messages import Sampling
from ..rollout.stream import Pending
from ..stage import Context, State
from ..tracking import Metrics, episode_metrics, prefixed
from . import maths
from .batch import Batch
from .update import update_actor, update_critic


class Rpr:
    def __init__(self, config: RprStage, context: Context) -> None:
        self._config, self._context = config, context
        self._reward = resolve(config.reward, REWARDS, "reward")
        self._divisors = Divisors(context.pool.checks_by_family, config.divisors)

    def run(self, state: State) -> State:
        config, context = self._config, self._context
        sampler = context.rollouts.policy.sampler
        with sampler.asleep():
            self._build(state)
        warmup = config.critic.warmup_steps if self._critic and config.critic.cold_start else 0
        first_actor_step = warmup + config.critic.calibration_steps if self._critic else 0
        steps = warmup + config.steps
        grower, grown = Grower(context) if context.recipe.pool.evolve_ahead else None, {}
        with context.tracker.progress(context.name, steps) as advance:
            for step, episodes in enumerate(self._batches(steps)):
                if grower:
                    grower.start(context.pool.promising())
                phase = "warmup" if step < warmup else "calibration" if step < first_actor_step else "ppo"
                with sampler.asleep():
                    metrics = self._step(step, episodes, train_actor=phase == "ppo")
                if grower:
                    grown = grower.take(wait=context.recipe.run.deterministic or step == steps - 1)
                drawn = context.pool.metrics(dict.fromkeys(episode.trajectory.task for episode in episodes))
                context.tracker.log(context.name, phase, metrics | prefixed("pool", drawn | grown))
                advance()
        with sampler.asleep():
            return self._finish(state)

    def _build(self, state: State) -> None:
        config, context = self._config, self._context
        hardware, settings = context.hardware, context.recipe.model
        self._model = context.load_actor(state)
        self._packer = context.packer(self._model)
        self._critic = self._reference = None
        if config.advantage == "gae":  # first, while the actor's layers are as they were loaded
            if state.critic:
                critic = Critic.load(state.critic, self._model, hardware, settings)
            else:
                critic = Critic.start(self._model, config.critic.layers, hardware, settings)
            groups = [
                {"params": critic.backbone.parameters(), "lr": config.critic.lr},
                {"params": critic.head.parameters(), "lr": config.critic.head_lr or config.critic.lr},
            ]
            self._critic = Learner(critic, hardware, groups, config.weight_decay, config.critic.max_grad_norm)
        actor = Actor(self._model, hardware, config.temperature, settings.activations)
        groups = [{"params": actor.parameters(), "lr": config.actor_lr}]
        self._actor = Learner(actor, hardware, groups, config.weight_decay, config.max_grad_norm)
        if config.kl_coef:
            self._reference = Learner(Actor(context.load_actor(state), hardware, config.temperature), hardware)

    def _finish(self, state: State) -> State:
        with self._actor.resident():
            state = replace(state, actor=self._context.save_actor(self._model))
        if self._critic:
            with self._critic.resident():
                state = replace(state, critic=self._context.save("critic", self._critic.module.write))
        for learner in filter(None, (self._actor, self._critic, self._reference)):
            learner.close()
        return state

    def _batches(self, steps: int) -> Iterator[list[Episode]]:
        """Each step's episodes, started `max_staleness` steps early, so that no token is older than that."""
        under_way: deque[tuple[list[Job], Pending[Episode]]] = deque()
        for step in range(steps):
            for ahead in range(step + len(under_way), min(steps, step + self._config.max_staleness + 1)):
                jobs = self._draw(ahead)
                under_way.append((jobs, self._context.rollouts.submit(jobs)))
            yield self._context.collect(*under_way.popleft())

    def _step(self, step: int, attempted: Sequence[Episode], train_actor: bool) -> Metrics:
        timed = self._context.tracker.timed
        metrics = episode_metrics(attempted)
        episodes = [episode for episode in attempted if episode.trainable]
        if not episodes and any(episode.trajectory.stop == "wrapper" for episode in attempted):
            return metrics  # those wrappers have left the pool, so the next step does better
        if not episodes and attempted[0].trajectory.stop == "tokens":
            raise UserError(
                f"rollout.max_context_tokens: the prompt of {attempted[0].trajectory.task} fills it; raise it"
            )
        if not episodes:
            raise MachineError(
                f"{self._context.name}: no episode of step {step} can be trained on. "
                f"{attempted[0].trajectory.task}: {attempted[0].trajectory.verdict.reason}"
            )
        rewards = [self._reward(e.trajectory.verdict, self._divisors.of(e.trajectory.family)) for e in episodes]
        metrics |= _reward_metrics(episodes, rewards)
        batch = Batch(episodes, self._packer)
        metrics["staleness"] = self._context.rollouts.policy.sampler.version - int(batch.versions.min())
        if self._critic:
            with timed("critic"), self._critic.resident():
                if step == 0 and self._config.critic.cold_start:
                    # From zero, Adam overshoots the mean and swings about it for many steps.
                    self._critic.fill(self._critic.module.head.bias, fmean(rewards))
                values = batch.predict(self._critic.model)
                advantages, targets = self._gae(batch, values, rewards)
                update = update_critic(self._critic, batch, values, targets, self._config.critic)
            metrics |= prefixed("critic", asdict(update))
            metrics["explained_variance"] = maths.explained_variance(values, targets)
        else:
            advantages = self._group_advantages(batch, episodes, rewards)
        if train_actor:
            metrics |= self._train_actor(batch, advantages)
        return metrics

    def _draw(self, step: int) -> list[Job]:
        config, context = self._config, self._context
        weights = {family: self._mixedness(family) for family in context.pool.families} if config.favour_mixed else None
        tasks = context.pool.draw(config.tasks_per_step, context.seed(step), weights)
        return [
            Job(task, context.seed(step, task.name, draw, attempt), Sampling(config.temperature))
            for draw, task in enumerate(tasks)
            for attempt in range(config.rollouts_per_task)
        ]

    def _mixedness(self, family: str) -> float:
        """The variance of the family's recent outcomes, smoothed so that no family is ever left out."""
        passes, attempts = self._context.pool.recent(family)
        rate = (passes + 0.5) / (attempts + 1)
        return rate * (1 - rate)

    def _gae(self, batch: Batch, values: Tensor, rewards: Sequence[float]) -> tuple[Tensor, Tensor]:
        episodes = zip(values.cpu().split(batch.lengths), batch.turn_lengths, rewards, strict=True)
        results = [maths.turn_gae(*episode, self._config.gamma, self._config.gae_lambda) for episode in episodes]
        advantages, targets = zip(*results, strict=True)
        return torch.cat(advantages).to(values.device), torch.cat(targets).to(values.device)

    def _group_advantages(self, batch: Batch, episodes: Sequence[Episode], rewards: Sequence[float]) -> Tensor:
        sizes = [len(list(group)) for _, group in groupby(episodes, lambda episode: episode.trajectory.task)]
        by_episode = torch.cat([maths.group_advantages(group) for group in torch.tensor(rewards).split(sizes)])
        return by_episode.repeat_interleave(torch.tensor(batch.lengths)).to(self._packer.device)

    def _train_actor(self, batch: Batch, advantages: Tensor) -> Metrics:
        context, reference, reference_logprobs = self._context, self._reference, None
        if reference:
            with context.tracker.timed("actor"), reference.resident():
                reference_logprobs = batch.predict(lambda pack: reference.model(pack)[0])
        with self._actor.resident():
            with context.tracker.timed("actor"):
                result = update_actor(self._actor, batch, advantages, reference_logprobs, self._config)
            gap = self._check_gap(batch, result.old_logprobs)
            context.publish(self._model)
        measured = {
            "logprob_gap": gap,
            "entropy": result.entropy,
            "clip_fraction": result.clip_fraction,
            "kl": result.kl,
        }
        return {**measured, **prefixed("actor", asdict(result.update))}

    def _check_gap(self, batch: Batch, logprobs: Tensor) -> float:
        """On the newest tokens. They are of the present weights, unless overlap has left the batch none."""
        gap = float((logprobs - batch.sampler_logprobs)[batch.versions == batch.versions.max()].abs().mean())
        if gap > self._config.max_logprob_gap:
            stale = "max_staleness, " if self._config.max_staleness else ""
            raise MachineError(
                f"{self._context.name}: the sampler's and the trainer's log-probs differ by {gap:.2f} a token, above "
                f"max_logprob_gap. The likely cause is {stale}low precision (try model.precision=fp32), or a sampler "
                "with other weights or another temperature. The weights of this stage were not saved."
            )
        return gap


def _reward_metrics(episodes: Sequence[Episode], rewards: Sequence[float]) -> Metrics:
    total = math.fsum(rewards)
    failures = math.fsum(r for e, r in zip(episodes, rewards, strict=True) if not e.trajectory.verdict.success)
    return {"reward": total / len(rewards), "failures_reward_share": failures / total if total else None}
