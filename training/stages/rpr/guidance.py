"""Guided starts: which tasks get the start of a solution forced, and how much of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from statistics import fmean
from typing import Any

from numpy.random import RandomState

from ....configs.stages import RprConfig
from ....envs.trajectory import Trajectory
from ...algorithms.batch import group_of
from ...rollout.episode import Episode
from ...rollout.loop import Job
from ...rollout.messages import Sampling
from ...rollout.metrics import Metrics
from ...rollout.scaffolds import GuidedStart
from ...stage import StageContext
from ..curriculum import smoothed_rate
from ..solutions import (
    Replies,
    as_replies,
    attempts_in,
    first_share,
    guided_job,
    lenders,
    steps_of_pass,
    steps_of_reference,
)

_ENOUGH = 0.5  # the pass rate at which a task needs less help


def is_guided(episode: Episode) -> bool:
    return episode.trajectory.scaffold == GuidedStart.name


class Guidance:
    """A task's help is the share of its solution's tokens that is forced. It starts at 1, which checks the solution."""

    def __init__(self, config: RprConfig, context: StageContext) -> None:
        assert config.guidance
        self._stage, self._config, self._context = config, config.guidance, context
        self.help: dict[str, float] = {}
        self._passes: dict[str, list[str]] = {}
        self._unusable: set[str] = set()
        self._chosen: dict[str, dict[str, float]] = {}  # for each step that is under way, its tasks and their help
        most = config.guidance.references_per_family
        self._lenders = lenders(context.pool, most, context.recipe.run.seed) if config.guidance.references else set()
        self._note_passes(attempts_in(context.earlier))

    def state_dict(self) -> dict[str, Any]:
        return {"help": self.help, "passes": self._passes, "unusable": sorted(self._unusable), "chosen": self._chosen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.help, self._passes, self._chosen = state["help"], state["passes"], state["chosen"]
        self._unusable = set(state["unusable"])

    def choose(self, step: int) -> int:
        """Chooses the step's guided tasks, and returns how many there are."""
        if str(step) not in self._chosen:
            names = islice(self._in_need(step), int(self._config.share * self._stage.tasks_per_step))
            self._chosen[str(step)] = {name: self.help.setdefault(name, 1.0) for name in names}
        return len(self._chosen[str(step)])

    def jobs(self, step: int) -> Iterator[Job]:
        """A task's rollouts share their start. One that is forced to its end is played once."""
        for name, share in self._chosen.get(str(step), {}).items():
            if name not in self._context.pool.entries:
                continue
            work, claims = self._replies(name)
            sampling = Sampling(
                self._stage.temperature, forced=first_share(work, share) if share < 1 else work + claims
            )
            for attempt in range(self._stage.rollouts_per_task if share < 1 else 1):
                seed = self._context.seed(step, name, "guided", attempt)
                yield guided_job(self._context.pool.task(name), seed, sampling, name not in self._passes)

    def learn(self, step: int, episodes: Sequence[Episode]) -> list[Episode]:
        """Adjusts each task's help. Returns the episodes without those that have shown their solution to be wrong."""
        chosen, wrong = self._chosen.pop(str(step), {}), set[str]()
        graded = (episode for episode in episodes if episode.trajectory.verdict.outcome != "error")
        for (name, scaffold), group in groupby(graded, group_of):
            rate, guided = fmean(each.trajectory.verdict.success for each in group), scaffold == GuidedStart.name
            if guided and chosen[name] == 1 and not rate:
                wrong.add(name)
            elif name in self.help and (guided or self.help[name] < 1):  # no solution is used in part unchecked
                change = -self._config.step if rate >= _ENOUGH else 0 if rate else self._config.step
                self.help[name] = round(min(1, max(0, self.help[name] + change)), 6)
        for name in wrong:
            self._unusable.add(name)
            self.help.pop(name, None)
        self._note_passes(episode.trajectory for episode in episodes)
        return [episode for episode in episodes if not (is_guided(episode) and episode.trajectory.task in wrong)]

    def metrics(self) -> Metrics:
        return {
            "help": fmean(self.help.values()) if self.help else None,
            "tasks": sum(map(bool, self.help.values())),
            "withdrawn": list(self.help.values()).count(0),
            "without_solution": len(self._unusable),
        }

    def _in_need(self, step: int) -> Iterator[str]:
        """In a random order that favours the families which fail most. Each family's first task precedes any second."""
        pool, rng = self._context.pool, RandomState([self._context.seed(step, "guidance")])
        names = sorted((self._lenders | self._passes.keys()) - self._unusable)
        families: dict[str, list[str]] = defaultdict(list)
        for name in (names[index] for index in rng.permutation(len(names))):
            if name in pool.entries and self.help.get(name, 1) and smoothed_rate(*pool.latest(name)) <= _ENOUGH:
                families[pool.entries[name].family].append(name)
        waits = {family: rng.exponential() / (1 - smoothed_rate(*pool.recent(family))) ** 2 for family in families}
        ranked = sorted((n, waits[family], name) for family in families for n, name in enumerate(families[family]))
        for *_, name in ranked:
            if not pool.is_due(name):
                continue
            if not self._replies(name)[0]:
                self._unusable.add(name)
            elif pool.admitted([name]):
                yield name

    def _replies(self, name: str) -> tuple[Replies, Replies]:
        rollouts, task = self._context.rollouts, self._context.pool.task(name)
        steps = self._passes.get(name) or steps_of_reference(task)
        return as_replies(steps, rollouts.protocol, rollouts.policy.template)

    def _note_passes(self, attempts: Iterable[Trajectory]) -> None:
        """A task keeps the solution that it is being guided by."""

        def new() -> dict[str, list[str]]:
            found: dict[str, list[str]] = {}
            for attempt in attempts:
                known = any(attempt.task in each for each in (found, self._passes, self.help))
                if not known and (steps := steps_of_pass(attempt)):
                    found[attempt.task] = steps
            return found

        if self._config.passes:
            self._passes |= (found := self._context.hardware.ranks.on_main_process(new))
            self._unusable -= found.keys()
