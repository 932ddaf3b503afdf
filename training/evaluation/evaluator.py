"""Evaluates the sampler's present weights on a run's held-out tasks."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...configs.schema import Recipe
from ...envs.dedup.overlap import Overlap
from ...envs.tasks.task import Split, Task
from ..data.collector import Collector
from ..data.splits import refuse_edits_since_reading
from ..rollout.metrics import episode_metrics, prefixed
from ..run.recorder import Recorder
from ..run.records import Evaluation, Passed, Rate, SuiteRate
from .evaluate import Suites, TrialResult, eval_job, outcomes, paired_gain, rate_of, summarise

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluator:
    recipe: Recipe
    splits: Mapping[Split, Sequence[Task]]
    suites: Suites
    collector: Collector
    earlier: Sequence[Path] = ()
    """The passed.json of each earlier evaluation, starting with the base model's."""

    @property
    def held_out(self) -> list[Task]:
        return [task for group in self.splits.values() for task in group]

    @cached_property
    def overlap(self) -> Overlap:
        """Finds what must not be trained on, because it resembles a held-out task."""
        return Overlap(self.held_out, self.recipe.tasks.overlap_words, self.collector.pool.given)

    @property
    def last_validation(self) -> Mapping[str, float]:
        """By task, the outcomes of the actor that the stage starts from."""
        return Passed.read(self.earlier[-1]).validation

    def play(self, splits: Iterable[Split], label: str = "") -> list[TrialResult]:
        """`label` names the weights, unless they are the stage's last."""
        recipe, collector, recorder = self.recipe, self.collector, self.collector.recorder
        collector.ranks.on_main_process(lambda: refuse_edits_since_reading(self.held_out, recipe.run.dir))
        asked = {suite: recipe.tasks.repeats_of(suite, recipe.eval) for suite in self.suites}
        # A task of two suites gets the repeats of the one that asks for more.
        repeats = {task: asked[suite] for suite in sorted(asked, key=asked.__getitem__) for task in self.suites[suite]}
        each = len(recipe.rollout.harnesses)
        wanted = [
            (split, task, run)
            for split in splits
            for task in self.splits[split]
            for run in range(1, 1 + each * (repeats.get(task.name, recipe.eval.repeats) if split == "test" else 1))
        ]
        jobs = [eval_job(task, recipe, run) for _, task, run in wanted]
        name = f"{recorder.name} {label}".strip()
        with recorder.progress(f"{name} evaluation", len(jobs)) as advance:
            episodes = collector.rollouts.submit(jobs, advance, name).result()
        collector.on_passes(episodes, recorder.name)
        return [TrialResult(split, task, e, run) for (split, task, run), e in zip(wanted, episodes, strict=True)]

    def validate(self, label: str) -> list[TrialResult]:
        """Plays the validation split, and logs its metrics."""
        with self.collector.recorder.timed("validation"):
            attempts = self.play(["validation"], label)
        self.collector.recorder.log("validation", episode_metrics([attempt.episode for attempt in attempts]))
        return attempts

    def record(self, attempts: Sequence[TrialResult]) -> Evaluation:
        """Writes the stage's evaluation, and pairs it with the base model's and with the one before."""
        recorder, members = self.collector.recorder, {name: set(tasks) for name, tasks in self.suites.items()}
        recorder.write("eval", (_row(attempt, members) for attempt in attempts))
        recorder.write_trajectories("eval", [attempt.episode for attempt in attempts])
        passed, validation = outcomes(attempts, "test"), outcomes(attempts, "validation")
        listed = {name: [task for task in passed if task in tasks] for name, tasks in members.items()}
        if self.collector.ranks.is_main_process:
            keys = {attempt.task.name: attempt.task.key for attempt in attempts}
            record = Passed(passed=passed, validation=validation, keys=keys, suites=listed)
            record.write(recorder.folder / "passed.json")
        suites = {}
        for name, tasks in listed.items():
            if own := [a for a in attempts if a.split == "test" and a.task.name in members[name]]:
                gains = self._gains({task: passed[task] for task in tasks}) or {"vs_base": None, "vs_previous": None}
                repeats = self.recipe.tasks.repeats_of(name, self.recipe.eval)
                suites[name] = SuiteRate(**dict(rate_of(own)), repeats=repeats, **gains)
        evaluation = summarise(attempts, self.recipe).model_copy(update={"suites": suites, **self._gains(passed)})
        _log_evaluation(evaluation, recorder)
        return evaluation

    def _gains(self, passed: Mapping[str, float]) -> dict[str, Any]:
        ends = {"vs_base": self.earlier[0], "vs_previous": self.earlier[-1]} if self.earlier else {}
        return {key: paired_gain(Passed.read(path).passed, passed) for key, path in ends.items()}


def _log_evaluation(evaluation: Evaluation, recorder: Recorder) -> None:
    metrics = {name: value for name, value in evaluation if isinstance(value, int | float)}
    metrics |= {f"{split}/pass_rate": rate.pass_rate for split, rate in evaluation.splits.items()}
    metrics |= {f"suites/{name}/pass_rate": rate.pass_rate for name, rate in evaluation.suites.items()}
    recorder.log("eval", metrics | prefixed("limit_met", evaluation.limits))
    rates: dict[str, Rate] = {"test tasks": evaluation}
    rates |= {f"tasks of {name}": rate for name, rate in evaluation.suites.items()}
    rates |= {f"test tasks in {name}": rate for name, rate in evaluation.harnesses.items()}
    for what, rate in rates.items():
        text = "{:.1%} ({:.1%} to {:.1%})".format(rate.pass_rate, *rate.ci95)
        _log.info("%s: pass rate %s on %d %s, %d errors", recorder.name, text, rate.n, what, rate.errors)


def _row(attempt: TrialResult, members: Mapping[str, set[str]]) -> dict[str, Any]:
    suites = [name for name, tasks in members.items() if attempt.task.name in tasks]
    about = {"split": attempt.split, "suites": suites, "run": attempt.run, "key": attempt.task.key}
    return about | attempt.episode.record()
