"""The RPR stage. Each step is: roll out, score, advantages, update."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ....configs.errors import MachineError, UserError
from ....configs.stages import RprConfig
from ....envs.trajectory import Trajectory
from ....rewards.divisors import Divisors, fix_counts
from ....rewards.scorer import Scorer
from ...algorithms import maths
from ...algorithms.batch import Batch
from ...algorithms.update import update_actor, update_critic
from ...models.actor import Actor
from ...models.critic import Critic
from ...models.learner import Learner
from ...rollout.episode import Episode, Metrics, episode_metrics
from ...run.metrics import prefixed, seconds_of
from ...stage import StageContext, State
from ...steering.alarms import Alarms
from ...steering.decisions import Cost
from ..evolve import BackgroundEvolver
from ..loop import TrainLoop
from .queue import RolloutQueue

_log = logging.getLogger(__name__)


class RprStage:
    def __init__(self, config: RprConfig, context: StageContext) -> None:
        self._config, self._context = config, context
        self._scorer = Scorer(config.reward, f"{context.name}: reward")
        self._alarms = Alarms([row for row in context.tracker.rows if row["stage"] == context.name])

    def run(self, state: State) -> State:
        config, context = self._config, self._context
        sampler = context.rollouts.policy.sampler
        self._cold = config.advantage == "gae" and (config.critic.cold_start or not state.critic)
        warmup, first_ppo = config.critic.warmup_steps * self._cold, config.critic_only_steps(self._cold)
        steps = warmup + config.steps
        self._course = course = TrainLoop(context, steps, sampler.asleep)
        ahead = context.recipe.pool.evolve_ahead
        self._grower = BackgroundEvolver(context, course.notes.setdefault("obstructed", [])) if ahead else None
        with sampler.asleep():
            self._build(state)
        course.begin({"actor": self._actor} | ({"critic": self._critic} if self._critic else {}), self._publish, False)
        if course.notes.get("published"):
            sampler.version -= 1  # the same weights again
            self._publish()

        batches = RolloutQueue(config, context, steps, course.notes.setdefault("drawn", []))
        every = context.recipe.steer.validate_every if context.recipe.steer else 1
        with course, context.tracker.progress(context.name, max(0, steps - course.step)) as advance:
            while course.goes_on(course.step > first_ppo and (course.step - first_ppo) % every == 0, self._cost()):
                phase = "warmup" if course.step < warmup else "calibration" if course.step < first_ppo else "ppo"
                self._learn_from(batches.collect(course.step), phase, last=course.step == steps - 1)
                course.step += 1
                advance()
            batches.cancel()
            usable = course.settle()
        if self._grower:
            self._grower.take(wait=True)
        with sampler.asleep():
            state = self._save(state) if usable and course.step > first_ppo else state
            for learner in filter(None, (self._actor, self._critic, self._reference)):
                learner.close()
        return state

    def _learn_from(self, episodes: Sequence[Episode], phase: str, last: bool) -> None:
        context, grower = self._context, self._grower
        if grower:
            grower.start(context.pool.promising())
        self._notes: dict[Episode, dict[str, Any]] = {}
        try:
            with context.rollouts.policy.sampler.asleep():
                metrics = self._step(self._course.step, episodes, train_actor=phase == "ppo")
        finally:  # those of a step that failed are the evidence
            context.keep_episodes(episodes, self._notes)
        grown = grower.take(wait=context.recipe.run.deterministic or last) if grower else {}
        drawn = context.pool.metrics(dict.fromkeys(episode.trajectory.task for episode in episodes))
        context.tracker.log(context.name, phase, metrics | prefixed("pool", drawn | grown))
        for alarm in self._alarms.after(row := context.tracker.rows[-1]):
            context.keep("alarms", [{"step": row["step"], **asdict(alarm)}])
            _log.warning("%s: %s. Likely cause: %s. Remedy: %s.", context.name, alarm.text, alarm.cause, alarm.remedy)

    def _cost(self) -> Cost:
        """Of one more step."""
        rows = [
            row for row in self._context.tracker.rows[-2:] if row["stage"] == self._context.name and "reward" in row
        ]
        return Cost(seconds_of(rows[-1:]), self._config.tasks_per_step * self._config.rollouts_per_task)

    def _publish(self) -> None:
        with self._context.rollouts.policy.sampler.asleep(), self._actor.resident():
            self._context.publish(self._model)

    def _build(self, state: State) -> None:
        config, context = self._config, self._context
        hardware, settings = context.hardware, context.recipe.model
        self._model = context.load_actor(state)
        self._packer = context.packer(self._model)
        self._critic = self._reference = None
        if config.advantage == "gae":  # first, while the actor's layers are as they were loaded
            if state.critic and not self._cold:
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

    def _save(self, state: State) -> State:
        with self._actor.resident():
            state = replace(state, actor=self._context.save_actor(self._model))
        if self._critic:
            with self._critic.resident():
                state = replace(state, critic=self._context.save("critic", self._critic.module.write))
        return state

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
        rewards = self._rewards([episode.trajectory for episode in episodes])
        metrics |= _reward_metrics(episodes, rewards)
        self._notes = {episode: {"reward": reward} for episode, reward in zip(episodes, rewards, strict=True)}
        batch = Batch(episodes, self._packer)
        metrics["staleness"] = self._context.rollouts.policy.sampler.version - int(batch.versions.min())
        if self._critic:
            with timed("critic"), self._critic.resident():
                if step == 0 and self._cold:
                    # From zero, Adam overshoots the mean and swings about it for many steps.
                    self._critic.fill(self._critic.module.head.bias, fmean(rewards))
                values = batch.predict(self._critic.model)
                advantages, targets = self._gae(batch, values, rewards)
                update = update_critic(self._critic, batch, values, targets, self._config.critic)
            for episode, own in zip(episodes, batch.at_turns(values), strict=True):
                self._notes[episode]["values"] = own
            metrics |= prefixed("critic", asdict(update))
            metrics["explained_variance"] = maths.explained_variance(values, targets)
        else:
            advantages = self._group_advantages(batch, episodes, rewards)
        if train_actor:
            metrics |= self._train_actor(batch, advantages)
        return metrics

    def _rewards(self, attempts: Sequence[Trajectory]) -> list[float]:
        pool, counts = self._context.pool, self._course.notes.setdefault("checks", {})
        fix_counts(counts, pool.checks_by_family, dict.fromkeys(attempt.family for attempt in attempts))
        divisors = Divisors(counts, self._config.divisors)
        # A chain adds the checks of other tasks to those that the gate counted.
        return self._scorer.score(
            [
                (a.verdict, divisors.of(a.family), 0 if "chain" in a.wrappers else pool.checks_of(a.task))
                for a in attempts
            ]
        )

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
            if not self._course.ruined:
                context.publish(self._model)
                self._course.notes["published"] = True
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
        if not gap <= self._config.max_logprob_gap:
            stale = "max_staleness, " if self._config.max_staleness else ""
            self._course.abandon(
                f"the sampler's and the trainer's log-probs differ by {gap:.2f} a token, above max_logprob_gap. The "
                f"likely cause is {stale}low precision (try model.precision=fp32), too high an actor_lr, or a sampler "
                "with other weights or another temperature. The weights of this step were not saved."
            )
        return gap


def _reward_metrics(episodes: Sequence[Episode], rewards: Sequence[float]) -> Metrics:
    total = math.fsum(rewards)
    failures = math.fsum(r for e, r in zip(episodes, rewards, strict=True) if not e.trajectory.verdict.success)
    return {"reward": total / len(rewards), "failures_reward_share": failures / total if total else None}
