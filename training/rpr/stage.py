"""The RPR stage. Each step is: roll out, score, advantages, update."""

import copy
import math
from collections.abc import Sequence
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
from ..models.actor import Actor
from ..models.critic import Critic
from ..rollout.episode import Episode
from ..rollout.loop import Job
from ..rollout.policy import Sampling
from ..stage import Context, State
from ..tracking import Metrics, episode_metrics, prefixed
from . import maths
from .batch import Batch
from .update import Learner, update_actor, update_critic


class Rpr:
    def __init__(self, config: RprStage, context: Context) -> None:
        self._config, self._context = config, context
        self._reward = resolve(config.reward, REWARDS, "reward")
        self._divisors = Divisors(context.pool.checks_by_family, config.divisors)

    def run(self, state: State) -> State:
        config, context = self._config, self._context
        self._build(state)
        warmup = config.critic.warmup_steps if self._critic and config.critic.cold_start else 0
        first_actor_step = warmup + config.critic.calibration_steps if self._critic else 0
        steps = warmup + config.steps
        with context.tracker.progress(context.name, steps) as advance:
            for step in range(steps):
                phase = "warmup" if step < warmup else "calibration" if step < first_actor_step else "ppo"
                context.tracker.log(context.name, phase, self._step(step, train_actor=phase == "ppo"))
                advance()
        state = replace(state, actor=context.save_actor(self._model))
        if self._critic:
            self._critic.unwrapped.save(context.folder / "critic")
            state = replace(state, critic=context.folder / "critic")
        return state

    def _build(self, state: State) -> None:
        config, hardware = self._config, self._context.hardware
        self._model = self._context.load_actor(state)
        self._packer = self._context.packer(self._model)
        actor = Actor(self._model, hardware, config.temperature)
        self._reference = copy.deepcopy(actor) if config.kl_coef else None
        groups = [{"params": actor.parameters(), "lr": config.actor_lr}]
        self._actor = Learner(actor, groups, config.weight_decay, config.max_grad_norm)
        self._critic = None
        if config.advantage == "gae":
            if state.critic:
                critic = Critic.load(state.critic, hardware)
            else:
                critic = Critic.from_actor(self._model, config.critic.layers, hardware)
            critic.backbone.get_input_embeddings().requires_grad_(not self._context.recipe.model.freeze_embeddings)
            groups = [
                {"params": critic.backbone.parameters(), "lr": config.critic.lr},
                {"params": critic.head.parameters(), "lr": config.critic.head_lr or config.critic.lr},
            ]
            self._critic = Learner(critic, groups, config.weight_decay, config.critic.max_grad_norm)

    def _step(self, step: int, train_actor: bool) -> Metrics:
        timed = self._context.tracker.timed
        attempted = self._roll_out(step)
        metrics = episode_metrics(attempted)
        episodes = [episode for episode in attempted if episode.trainable]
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
        if self._critic:
            if step == 0 and self._config.critic.cold_start:
                # From zero, Adam overshoots the mean and swings about it for many steps.
                torch.nn.init.constant_(self._critic.unwrapped.head.bias, fmean(rewards))
            with timed("critic"):
                values = batch.predict(self._critic.model)
                advantages, targets = self._gae(batch, values, rewards)
                update = update_critic(self._critic, batch, values, targets, self._config.critic)
            metrics |= prefixed("critic", asdict(update))
            metrics["explained_variance"] = maths.explained_variance(values, targets)
        else:
            advantages = self._group_advantages(batch, episodes, rewards)
        if train_actor:
            with timed("actor"):
                metrics |= self._train_actor(batch, advantages)
        return metrics

    def _roll_out(self, step: int) -> list[Episode]:
        config, context = self._config, self._context
        weights = {family: self._mixedness(family) for family in context.pool.families} if config.favour_mixed else None
        tasks = context.pool.draw(config.tasks_per_step, context.seed(step), weights)
        jobs = [
            Job(task, context.seed(step, task.name, draw, attempt), Sampling(config.temperature))
            for draw, task in enumerate(tasks)
            for attempt in range(config.rollouts_per_task)
        ]
        return context.roll_out(jobs)

    def _mixedness(self, family: str) -> float:
        """The variance of the family's recent outcomes, smoothed so that no family is ever left out."""
        passes, attempts = self._context.pool.recent(family)
        rate = (passes + 0.5) / (attempts + 1)
        return rate * (1 - rate)

    def _gae(self, batch: Batch, values: Tensor, rewards: Sequence[float]) -> tuple[Tensor, Tensor]:
        episodes = zip(values.split(batch.lengths), batch.turn_lengths, rewards, strict=True)
        results = [maths.turn_gae(*episode, self._config.gamma, self._config.gae_lambda) for episode in episodes]
        advantages, targets = zip(*results, strict=True)
        return torch.cat(advantages), torch.cat(targets)

    def _group_advantages(self, batch: Batch, episodes: Sequence[Episode], rewards: Sequence[float]) -> Tensor:
        sizes = [len(list(group)) for _, group in groupby(episodes, lambda episode: episode.trajectory.task)]
        by_episode = torch.cat([maths.group_advantages(group) for group in torch.tensor(rewards).split(sizes)])
        return by_episode.repeat_interleave(torch.tensor(batch.lengths)).to(self._packer.device)

    def _train_actor(self, batch: Batch, advantages: Tensor) -> Metrics:
        sampler, reference = self._context.rollouts.policy.sampler, self._reference
        reference_logprobs = batch.predict(lambda pack: reference(pack)[0]) if reference else None
        result = update_actor(self._actor, batch, advantages, reference_logprobs, self._config)
        gap = float((result.old_logprobs - batch.sampler_logprobs)[batch.versions == sampler.version].abs().mean())
        if gap > self._config.max_logprob_gap:
            raise MachineError(
                f"{self._context.name}: the sampler's and the trainer's log-probs differ by {gap:.2f} a token, above "
                "max_logprob_gap. The likely cause is low precision (try model.precision=fp32), or a sampler "
                "with other weights or another temperature. The weights of this stage were not saved."
            )
        sampler.load(self._model.state_dict())
        measured = {
            "logprob_gap": gap,
            "entropy": result.entropy,
            "clip_fraction": result.clip_fraction,
            "kl": result.kl,
        }
        return {**measured, **prefixed("actor", asdict(result.update))}


def _reward_metrics(episodes: Sequence[Episode], rewards: Sequence[float]) -> Metrics:
    total = math.fsum(rewards)
    failures = math.fsum(r for e, r in zip(episodes, rewards, strict=True) if not e.trajectory.verdict.success)
    return {"reward": total / len(rewards), "failures_reward_share": failures / total if total else None}
