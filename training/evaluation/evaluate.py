"""Attempts at held-out tasks, under the plain scaffold, and their pass rates."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...configs.schema import Recipe
from ...envs.seeds import derive_seed
from ...envs.tasks.task import Split, Task
from ..rollout.episode import Episode
from ..rollout.loop import Job
from ..rollout.messages import Sampling
from ..rollout.metrics import episode_metrics
from ..run.records import Evaluation, Gain, Rate, SplitRate
from .intervals import clustered_wilson, paired_difference
from .limits import count_limits

Suites = Mapping[str, Sequence[str]]
"""The names of each test suite's tasks."""


@dataclass(frozen=True)
class TrialResult:
    split: Split
    task: Task
    episode: Episode
    run: int = 1

    @property
    def passed(self) -> bool:
        return self.episode.trajectory.verdict.success


def eval_job(task: Task, recipe: Recipe, run: int = 1) -> Job:
    """A task's seed is the same at every stage, which takes noise out of paired differences."""
    seed, config = derive_seed(recipe.run.seed, "eval", task.name, run), recipe.eval
    return Job(task.bare, seed, Sampling(config.temperature, config.top_p), harness=recipe.rollout.harness_at(run - 1))


def summarise(attempts: Sequence[TrialResult], recipe: Recipe) -> Evaluation:
    def rates(group: Sequence[TrialResult], keys: Callable[[TrialResult], Iterable[str]]) -> dict[str, Rate]:
        return {name: rate_of(part) for name, part in _grouped(group, keys).items()}

    splits = {
        split: SplitRate(
            **dict(rate_of(group)),
            families=rates(group, lambda attempt: [attempt.task.family]),
            tags=rates(group, lambda attempt: attempt.task.tags),
        )
        for split, group in _grouped(attempts, lambda attempt: [attempt.split]).items()
    }
    test = [attempt for attempt in attempts if attempt.split == "test"]
    metrics: dict[str, Any] = episode_metrics([attempt.episode for attempt in test]) | dict(rate_of(test))
    limits = count_limits(((attempt.episode.trajectory, attempt.task) for attempt in test), recipe)
    harnesses = rates(test, lambda a: [recipe.rollout.harness_at(a.run - 1).name]) if recipe.rollout.harness else {}
    return Evaluation(**metrics, splits=splits, limits=limits, harnesses=harnesses)


def paired_gain(before: Mapping[str, float], after: Mapping[str, float]) -> Gain | None:
    """On the tasks that both have."""
    pairs = [(before[name], after[name]) for name in before if name in after]
    return Gain.model_validate(paired_difference(*zip(*pairs, strict=True))) if pairs else None


def rate_of(attempts: Sequence[TrialResult]) -> Rate:
    rates = [fmean(a.passed for a in group) for group in _grouped(attempts, lambda a: [a.task.name]).values()]
    errors = sum(attempt.episode.trajectory.verdict.outcome == "error" for attempt in attempts)
    return Rate(pass_rate=fmean(rates), n=len(rates), ci95=clustered_wilson(rates, len(attempts)), errors=errors)


def _grouped(
    attempts: Sequence[TrialResult], keys: Callable[[TrialResult], Iterable[str]]
) -> dict[str, list[TrialResult]]:
    groups = defaultdict(list)
    for attempt in attempts:
        for key in keys(attempt):
            groups[key].append(attempt)
    return groups


def outcomes(attempts: Iterable[TrialResult], split: str) -> dict[str, float]:
    """By task, whether it passed, or after several attempts the share that did."""
    passes: dict[str, list[bool]] = defaultdict(list)
    for attempt in attempts:
        if attempt.split == split:
            passes[attempt.task.name].append(attempt.passed)
    return {name: own[0] if len(own) == 1 else fmean(own) for name, own in passes.items()}
