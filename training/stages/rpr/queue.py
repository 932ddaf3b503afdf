"""Each step's episodes, started `max_staleness` steps early, so that no token is older than that."""

from collections import deque
from dataclasses import replace
from itertools import groupby

from ....configs.stages import RprConfig
from ...algorithms.batch import group_of
from ...rollout.episode import Episode
from ...rollout.loop import Job
from ...rollout.messages import Sampling
from ...rollout.stream import RolloutFuture
from ...stage import StageContext
from ..curriculum import chances_of_contrast
from .guidance import Guidance, is_guided


class RolloutQueue:
    def __init__(self, config: RprConfig, context: StageContext, phases: list[str], guidance: Guidance | None) -> None:
        self._config, self._context, self._phases, self._guidance = config, context, phases, guidance
        self._steps = len(phases)
        self._drawn: list[list[str]] = []
        self._under_way: deque[tuple[list[Job], RolloutFuture[Episode]]] = deque()

    def state_dict(self) -> list[list[str]]:
        """The tasks of each step that is under way. They cannot be drawn again, since the pool has moved on."""
        return self._drawn

    def load_state_dict(self, state: list[list[str]]) -> None:
        self._drawn = state

    def collect(self, step: int) -> tuple[list[Episode], set[Episode]]:
        """The step's episodes, and those among them that are retries."""
        for ahead in range(len(self._under_way), min(self._steps - step, self._config.max_staleness + 1)):
            if ahead == len(self._drawn):
                self._drawn.append(self._draw(step + ahead))
            jobs = self._jobs(step + ahead, self._drawn[ahead])
            jobs += self._guidance.jobs(step + ahead) if self._guidance else ()
            self._under_way.append((jobs, self._context.rollouts.submit(jobs)))
        if (following := step + len(self._drawn)) < self._steps:
            self._context.pool.look_ahead(self._config.tasks_per_step, self._context.seed(following), self._weights())
        first = self._context.collector.collect(*self._under_way[0])
        episodes = self._with_retries(self._under_way[0][0], first)
        del self._under_way[0], self._drawn[0]
        return episodes, set(episodes) - set(first)

    def refill(self, step: int, episodes: list[Episode]) -> list[Episode]:
        """Further episodes: a new task for each whose rollouts all had the same result, which gives no contrast."""
        context, added, latest = self._context, list[Episode](), episodes
        for number in range(1, self._config.refills + 1) if self._phases[step] == "ppo" else ():
            groups = (list(group) for _, group in groupby(latest, group_of))
            if not (wanted := sum(not is_guided(group[0]) and _all_alike(group) for group in groups)):
                break
            names = context.pool.choose(wanted, context.seed(step, "refill", number), self._weights())
            jobs = self._jobs(step, names, first=number * self._config.tasks_per_step)
            added += (latest := context.collector.collect(jobs, context.rollouts.submit(jobs)))
        return added

    def cancel(self) -> None:
        while self._under_way:
            self._under_way.pop()[1].cancel()

    def _with_retries(self, jobs: list[Job], episodes: list[Episode]) -> list[Episode]:
        """Each retry doubles the groups that have only failures."""
        context, job_of = self._context, dict(zip(episodes, jobs, strict=True))
        groups = [list(group) for _, group in groupby(episodes, group_of)]
        for _ in range(self._config.retries):
            wanted = [(group, len(group) + n) for group in filter(_all_failed, groups) for n in range(len(group))]
            again = [replace(job := job_of[group[0]], seed=context.seed("retry", job.seed, n)) for group, n in wanted]
            played = context.collector.collect(again, context.rollouts.submit(again)) if again else []
            for (group, _), episode in zip(wanted, played, strict=True):
                group.append(episode)
        return [episode for group in groups for episode in group]

    def _draw(self, step: int) -> list[str]:
        guided = self._guidance.choose(step) if self._guidance and self._phases[step] == "ppo" else 0
        return self._context.pool.choose(
            self._config.tasks_per_step - guided, self._context.seed(step), self._weights()
        )

    def _weights(self) -> dict[str, float] | None:
        config, pool = self._config, self._context.pool
        return chances_of_contrast(pool, config.rollouts_per_task, config.retries) if config.favour_mixed else None

    def _jobs(self, step: int, names: list[str], first: int = 0) -> list[Job]:
        config, context = self._config, self._context
        sampling, harness_at = Sampling(config.temperature), context.recipe.rollout.harness_at
        return [  # the rollouts of one task share a harness, so that their rewards can be compared
            Job(
                context.pool.task(name),
                context.seed(step, name, draw, attempt),
                sampling,
                harness=harness_at(step + draw),
            )
            for draw, name in enumerate(context.pool.admitted(names), first)
            for attempt in range(config.rollouts_per_task)
        ]


def _all_alike(group: list[Episode]) -> bool:
    return len({(episode.trajectory.verdict.success, episode.trajectory.verdict.passed) for episode in group}) == 1


def _all_failed(group: list[Episode]) -> bool:
    return not is_guided(group[0]) and all(episode.trajectory.verdict.outcome == "fail" for episode in group)
