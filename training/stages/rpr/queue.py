"""Each step's episodes, started `max_staleness` steps early, so that no token is older than that."""

from collections import deque

from ....configs.stages import RprConfig
from ...rollout.episode import Episode
from ...rollout.loop import Job
from ...rollout.messages import Sampling
from ...rollout.stream import RolloutFuture
from ...stage import StageContext


class RolloutQueue:
    def __init__(self, config: RprConfig, context: StageContext, steps: int) -> None:
        self._config, self._context, self._steps = config, context, steps
        self._drawn: list[list[str]] = []
        self._under_way: deque[tuple[list[Job], RolloutFuture[Episode]]] = deque()

    def state_dict(self) -> list[list[str]]:
        """The tasks of each step that is under way. They cannot be drawn again, since the pool has moved on."""
        return self._drawn

    def load_state_dict(self, state: list[list[str]]) -> None:
        self._drawn = state

    def collect(self, step: int) -> list[Episode]:
        for ahead in range(len(self._under_way), min(self._steps - step, self._config.max_staleness + 1)):
            if ahead == len(self._drawn):
                self._drawn.append(self._draw(step + ahead))
            jobs = self._jobs(step + ahead, self._drawn[ahead])
            self._under_way.append((jobs, self._context.rollouts.submit(jobs)))
        if (following := step + len(self._drawn)) < self._steps:
            self._context.pool.look_ahead(self._config.tasks_per_step, self._context.seed(following), self._weights())
        episodes = self._context.collector.collect(*self._under_way[0])
        del self._under_way[0], self._drawn[0]
        return episodes

    def cancel(self) -> None:
        while self._under_way:
            self._under_way.pop()[1].cancel()

    def _draw(self, step: int) -> list[str]:
        return self._context.pool.choose(self._config.tasks_per_step, self._context.seed(step), self._weights())

    def _weights(self) -> dict[str, float] | None:
        families = self._context.pool.families
        return {family: self._mixedness(family) for family in families} if self._config.favour_mixed else None

    def _jobs(self, step: int, names: list[str]) -> list[Job]:
        config, context = self._config, self._context
        sampling, harness_at = Sampling(config.temperature), context.recipe.rollout.harness_at
        return [  # the rollouts of one task share a harness, so that their rewards can be compared
            Job(
                context.pool.task(name),
                context.seed(step, name, draw, attempt),
                sampling,
                harness=harness_at(step + draw),
            )
            for draw, name in enumerate(context.pool.admitted(names))
            for attempt in range(config.rollouts_per_task)
        ]

    def _mixedness(self, family: str) -> float:
        """The variance of the family's recent outcomes, smoothed so that no family is ever left out."""
        passes, attempts = self._context.pool.recent(family)
        rate = (passes + 0.5) / (attempts + 1)
        return rate * (1 - rate)
