"""The RPR stage, which is PPO. Each step rolls out, scores, estimates advantages, and updates critic and actor."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from ....configs.stages import RprConfig
from ...algorithms.batch import Batch, trainable
from ...algorithms.ppo import PpoTrainer
from ...rollout.metrics import prefixed
from ...run.metrics import seconds_of
from ...run.run_dir import State
from ...stage import StageContext
from ...steering.decisions import Cost
from ..evolve import BackgroundEvolver
from ..loop import Stateful, TrainLoop
from .guidance import Guidance
from .queue import RolloutQueue
from .rewards import Rewards
from .step_log import StepLog


class RprStage:
    Config = RprConfig

    def __init__(self, config: RprConfig, context: StageContext) -> None:
        self._config, self._context, self._models = config, context, context.models
        self._cold_start = config.critic.cold_start or not context.models.start.critic
        self._phases = config.phases(self._cold_start)
        self._guidance = Guidance(config, context) if config.guidance else None
        self._queue = RolloutQueue(config, context, self._phases, self._guidance)
        self._rewards = Rewards(config, context)
        self._log = StepLog(context, self._guidance)
        self._evolver = BackgroundEvolver(context) if context.recipe.pool.evolve_ahead else None
        # Checkpoints store each part's state under these names.
        parts: dict[str, Stateful] = {"drawn": self._queue, "checks": self._rewards.divisors}
        parts |= {"obstructed": self._evolver} if self._evolver else {}
        parts |= {"guidance": self._guidance} if self._guidance else {}
        self._loop = TrainLoop(context, len(self._phases), on_policy=True, parts=parts)

    def step(self, number: int) -> None:
        ppo, log, phase = self._ppo, self._log, self._phases[number]
        played, retries = self._queue.collect(number)
        played += self._queue.refill(number, played)
        sound = self._guidance.learn(number, played) if self._guidance else played
        with log.step(phase, played, retries), self._evolving_the_pool(number), self._models.training():
            if not (episodes := trainable(sound, f"{self._context.name}, step {number},")):
                return
            batch = Batch(episodes, ppo.packer, self._rewards.score(episodes))
            log.add_rewards(batch)
            with ppo.using_critic():
                if self._cold_start and number == 0:
                    ppo.init_critic_bias(batch)
                estimate = ppo.estimate_advantages(batch)
                log.add(ppo.update_critic(batch, estimate))
            log.add_values(batch, estimate)
            if phase == "ppo":
                log.add(ppo.update_actor(batch, estimate, afterwards=self._check_gap_and_sync_sampler))

    def run(self, state: State) -> State:
        context, loop, first_ppo = self._context, self._loop, self._phases.index("ppo")
        every = context.recipe.steer.validate_every if context.recipe.steer else 1
        with self._models.training():
            load_actor, critic = partial(self._models.load_actor, state), None if self._cold_start else state.critic
            timed = context.recorder.timed
            self._ppo = PpoTrainer(self._config, load_actor, critic, context.recipe, context.hardware, timed)
        loop.restore_models(self._ppo.learners, self._sync_sampler)
        with loop, context.recorder.progress(context.name, max(0, len(self._phases) - loop.step)) as advance:
            while loop.should_continue(loop.step > first_ppo and (loop.step - first_ppo) % every == 0, self._cost()):
                self.step(loop.step)
                loop.step += 1
                advance()
            self._queue.cancel()
            usable = loop.load_best_checkpoint()
        if self._evolver:
            self._evolver.take(wait=True)
        with self._models.training(), closing(self._ppo):
            return self._save(state) if usable and loop.step > first_ppo else state

    @contextmanager
    def _evolving_the_pool(self, number: int) -> Iterator[None]:
        """With `pool.evolve_ahead`, harder tasks are made during the update, and join the pool after it."""
        if self._evolver:
            self._evolver.start(self._context.pool.promising())
        yield
        if self._evolver:
            wait = self._context.recipe.run.deterministic or number == len(self._phases) - 1
            self._log.add(prefixed("pool", self._evolver.take(wait)))

    def _sync_sampler(self, version: int | None) -> None:
        with self._models.training(), self._ppo.actor.resident():
            self._models.update_weights(self._ppo.model, version)

    def _check_gap_and_sync_sampler(self, logprob_gap: float) -> None:
        if logprob_gap <= self._config.max_logprob_gap:
            return self._models.update_weights(self._ppo.model)
        stale = "max_staleness, " if self._config.max_staleness else ""
        self._loop.abandon(
            f"the sampler's and the trainer's log-probs differ by {logprob_gap:.2f} a token, above max_logprob_gap. "
            f"The likely cause is {stale}low precision (try model.precision=fp32), too high an actor_lr, or a sampler "
            "with other weights or another temperature. The weights of this step were not saved."
        )

    def _cost(self) -> Cost:
        """Of one more step, at the pace of the last."""
        rows = [row for row in self._context.recorder.rows[-2:] if "reward" in row]
        most = self._config.tasks_per_step * self._config.rollouts_per_task * 2**self._config.retries
        return Cost(seconds_of(rows[-1:]), most)

    def _save(self, state: State) -> State:
        with self._ppo.actor.resident():
            state = replace(state, actor=self._models.save_actor(self._ppo.model))
        if critic := self._ppo.critic:
            with critic.resident():
                state = replace(state, critic=self._models.save("critic", critic.module.write))
        return state
