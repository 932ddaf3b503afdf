"""Means and intervals over runs that differ only in their seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ...envs.storage import Record
from ..run.records import Passed, RunRecord, Summary


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    recipe: dict[str, Any]
    final: Passed
    """The test outcomes of its final model."""

    @property
    def seed(self) -> object:
        return self._section("run").get("seed")

    @property
    def setting(self) -> dict[str, Any]:
        """Its recipe, without what the seeds of one experiment may differ in."""
        run = {key: value for key, value in self._section("run").items() if key not in ("seed", "dir")}
        return self.recipe | {"run": run, "wandb": None}

    def _section(self, name: str) -> dict[str, Any]:
        return section if isinstance(section := self.recipe.get(name), dict) else {}


class OverSeeds(Record):
    """One setting's test pass rate on `n` tasks, and its gain on the first setting. One seed gives no interval."""

    name: str
    seeds: list[Any]
    rates: list[float]
    n: int
    mean: float
    ci95: tuple[float, float] | None
    gain: float | None
    gain_ci95: tuple[float, float] | None
    paired: bool
    """Whether the gain is paired by seed, which it is if both settings have the same seeds."""


def runs_in(path: Path) -> list[Path]:
    """A run itself, or the runs in a folder, such as a sweep's. A sweep's are in the order in which it was given."""
    if (path / "run.json").exists():
        return [path]
    settings = SweepRecord.read(path / "sweep.json").settings if (path / "sweep.json").exists() else [""]
    found = (record.parent for name in settings for record in sorted((path / name).glob("*/run.json")))
    return [run for run in found if run.resolve().is_relative_to(path.resolve())]


class SweepRecord(Record):
    """sweep.json: the overrides of each setting, by the name of its folder."""

    settings: dict[str, list[str]]


def final_stage(record: RunRecord, summary: Summary) -> str | None:
    """The stage whose evaluation is the run's result, or None if the run has not finished."""
    steer, planned = record.recipe.get("steer"), record.recipe.get("stages")
    chooses = isinstance(steer, dict) and (steer.get("max_minutes") or steer.get("max_episodes"))
    finished = summary.ended if chooses else len(summary.stages) > (len(planned) if isinstance(planned, list) else 0)
    return next((stage.name for stage in reversed(summary.stages) if stage.evaluated and finished), None)


def read_finished(path: Path) -> FinishedRun | None:
    record, summary = RunRecord.read(path / "run.json"), path / "summary.json"
    stage = final_stage(record, Summary.read(summary)) if summary.exists() else None
    return FinishedRun(path, record.recipe, Passed.read(path / "stages" / stage / "passed.json")) if stage else None


def over_seeds(runs: Sequence[FinishedRun]) -> list[OverSeeds]:
    """A row for each setting, on the test tasks that all the runs have in one version. With no such task, none."""
    from .intervals import mean_interval, welch_interval  # scipy is slow to import

    tasks = [task for task in runs[0].final.passed if _is_shared(task, runs)] if runs else []
    groups: dict[str, list[FinishedRun]] = defaultdict(list)
    for run in runs if tasks else ():
        groups[json.dumps(run.setting, sort_keys=True)].append(run)
    rows: list[OverSeeds] = []
    for group in (sorted(group, key=lambda run: str(run.seed).zfill(20)) for group in groups.values()):
        seeds, rates = [run.seed for run in group], [fmean(run.final.passed[task] for task in tasks) for run in group]
        gain = interval = None
        paired = bool(rows) and seeds == rows[0].seeds
        if rows:
            changes = [new - old for old, new in zip(rows[0].rates, rates, strict=False)]
            gain = fmean(rates) - rows[0].mean
            interval = mean_interval(changes) if paired else welch_interval(rows[0].rates, rates)
        parents = {run.path.parent for run in group}
        alone = len(parents) == 1 and sum(run.path.parent in parents for run in runs) == len(group)
        name = group[0].path.resolve().parent.name if alone else ", ".join(run.path.name for run in group)
        figures: dict[str, Any] = {"mean": fmean(rates), "ci95": mean_interval(rates), "gain_ci95": interval}
        rows.append(OverSeeds(name=name, seeds=seeds, rates=rates, n=len(tasks), gain=gain, paired=paired, **figures))
    return rows


def _is_shared(task: str, runs: Sequence[FinishedRun]) -> bool:
    versions = {run.final.keys[task] for run in runs if task in run.final.keys}
    return len(versions) <= 1 and all(task in run.final.passed for run in runs)
