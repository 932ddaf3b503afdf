"""Evaluation: attempts at each held-out task, under the plain scaffold."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...configs.schema import Recipe
from ...configs.tasks import EvalConfig
from ...envs.progress import Progress
from ...envs.seeds import derive_seed
from ...envs.tasks.task import Split, Task
from ..rollout.episode import Episode, episode_metrics
from ..rollout.loop import Job
from ..rollout.messages import Sampling
from ..rollout.stream import Rollouts
from .intervals import clustered_wilson, paired_difference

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


def eval_job(task: Task, config: EvalConfig, seed: int, run: int = 1) -> Job:
    """A task's seed is the same at every stage, which takes noise out of paired differences."""
    return Job(task.bare, derive_seed(seed, "eval", task.name, run), Sampling(config.temperature, config.top_p))


def evaluate(
    splits: Mapping[Split, Sequence[Task]],
    suites: Suites,
    recipe: Recipe,
    rollouts: Rollouts,
    progress: Progress,
    name: str,
) -> list[TrialResult]:
    """A task of two suites gets the repeats of the one that asks for more."""
    asked = {suite: recipe.tasks.repeats_of(suite, recipe.eval) for suite in suites}
    repeats = {task: asked[suite] for suite in sorted(asked, key=asked.__getitem__) for task in suites[suite]}
    wanted = [
        (split, task, run)
        for split, group in splits.items()
        for task in group
        for run in range(1, 1 + (repeats.get(task.name, recipe.eval.repeats) if split == "test" else 1))
    ]
    jobs = [eval_job(task, recipe.eval, recipe.run.seed, run) for _, task, run in wanted]
    with progress(f"{name} evaluation", len(jobs)) as advance:
        episodes = rollouts.submit(jobs, advance, name).result()
    return [
        TrialResult(split, task, episode, run) for (split, task, run), episode in zip(wanted, episodes, strict=True)
    ]


def summarise_suites(attempts: Sequence[TrialResult], suites: Suites, recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Of those that have a task left."""
    by_task = _grouped([attempt for attempt in attempts if attempt.split == "test"], lambda a: [a.task.name])
    groups = {name: [attempt for task in tasks for attempt in by_task[task]] for name, tasks in suites.items()}
    return {
        name: {**_rate(group), "repeats": recipe.tasks.repeats_of(name, recipe.eval)}
        for name, group in groups.items()
        if group
    }


def summarise(attempts: Sequence[TrialResult]) -> dict[str, Any]:
    """The test split's figures at the top, and every split's under `splits`."""
    splits = {
        split: {
            **_rate(group),
            "families": {name: _rate(part) for name, part in _grouped(group, lambda a: [a.task.family]).items()},
            "tags": {name: _rate(part) for name, part in _grouped(group, lambda a: a.task.tags).items()},
        }
        for split, group in _grouped(attempts, lambda attempt: [attempt.split]).items()
    }
    test = [attempt for attempt in attempts if attempt.split == "test"]
    return {**episode_metrics([attempt.episode for attempt in test]), **_rate(test), "splits": splits}


def compare(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, object] | None:
    """The paired gain on the tasks that both have."""
    shared = [name for name in before if name in after]
    return paired_difference([before[name] for name in shared], [after[name] for name in shared]) if shared else None


def _rate(attempts: Sequence[TrialResult]) -> dict[str, Any]:
    """An `error` counts as not passed. `n` counts tasks."""
    rates = [
        fmean(attempt.passed for attempt in group) for group in _grouped(attempts, lambda a: [a.task.name]).values()
    ]
    errors = sum(attempt.episode.trajectory.verdict.outcome == "error" for attempt in attempts)
    return {
        "pass_rate": fmean(rates),
        "n": len(rates),
        "ci95": list(clustered_wilson(rates, len(attempts))),
        "errors": errors,
    }


def _grouped(
    attempts: Sequence[TrialResult], keys: Callable[[TrialResult], Iterable[str]]
) -> dict[str, list[TrialResult]]:
    groups = defaultdict(list)
    for attempt in attempts:
        for key in keys(attempt):
            groups[key].append(attempt)
    return groups
