"""Stored results, ours or Harbor's, and their comparison task by task."""

import json
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.sandbox import Sandbox
from ...envs.logs.content import Unusable
from ...envs.logs.harbor_job import is_job, is_trial, read_trial
from ...envs.storage import read_record
from ..store.run_dir import stamp_of
from .intervals import clustered_wilson, paired_difference

_log = logging.getLogger(__name__)
_COUNTS = ("attempts", "passes", "errors", "timeouts")


@dataclass(frozen=True)
class Results:
    tasks: dict[str, Counter[str]]
    taught_by: list[str]


def read_results(path: Path, config: Sandbox) -> Results:
    """From an evaluation's folder, a stage's, a run's (its last stage), or a Harbor job's."""
    tasks: dict[str, Counter[str]] = defaultdict(lambda: Counter(dict.fromkeys(_COUNTS, 0)))

    def count(task: str, outcome: str, timed_out: bool) -> None:
        tasks[task].update(attempts=1, passes=int(outcome == "pass"), errors=int(outcome == "error"))
        tasks[task].update(timeouts=int(timed_out))

    taught_by = []
    if (path / "summary.json").exists():
        stages = read_record(path / "summary.json")["stages"]
        path = path / "stages" / next(stage["name"] for stage in reversed(stages) if stage["evaluated"])
    if (path / "evaluation.json").exists():
        if not (path / "results.json").exists():
            raise UserError(f"{path}: this evaluation is unfinished; run its command again")
        record = read_record(path / "results.json")
        taught_by = record["summary"]["taught_by"]
        for attempt in record["attempts"]:
            count(attempt["name"], attempt["outcome"], attempt["stop"] == "time")
    elif (path / "passed.json").exists() and (path / "eval.jsonl").exists():
        taught_by = stamp_of(str(path / "actor"))["taught_by"]
        with (path / "eval.jsonl").open(encoding="utf-8") as lines:
            for row in (row for row in map(json.loads, lines) if row["split"] == "test"):
                count(row["task"], row["verdict"]["outcome"], row["stop"] == "time")
    elif path.is_dir() and is_job(path):
        for folder in sorted(filter(is_trial, path.iterdir())):
            try:
                trial = read_trial(folder, config)
            except Unusable as reason:
                _log.warning("skipped %s", reason)
                continue
            if trial.verdict.outcome == "error":
                _log.warning("%s counts as an error: %s", folder, trial.verdict.reason)
            count(trial.task, trial.verdict.outcome, trial.timed_out)
    else:
        raise UserError(
            f"{path}: holds no results; give a folder from `termrise eval --out`, a run or one of its stages, "
            "or one job's folder from `harbor run`"
        )
    return Results(dict(tasks), taught_by)


def compare_results(first: Results, second: Results) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """A record for each task, and a summary of those that both have."""
    a, b = _by_short_name(first, second), _by_short_name(second, first)
    if not (shared := sorted(a.keys() & b.keys())):
        raise UserError("the two results have no task in common; evaluate both on the same tasks")
    rates = [[side[name]["passes"] / side[name]["attempts"] for name in shared] for side in (a, b)]
    summary: dict[str, Any] = {"n": len(shared), **paired_difference(*rates)}
    for key, side, own, results in zip("ab", (a, b), rates, (first, second), strict=True):
        total = sum((side[name] for name in shared), Counter())
        summary[key] = {
            "pass_rate": sum(own) / len(own),
            "ci95": list(clustered_wilson(own, total["attempts"])),
            "timeout_share": total["timeouts"] / total["attempts"],
            "error_share": total["errors"] / total["attempts"],
            "unpaired": len(side) - len(shared),
            "taught_by": results.taught_by,
        }
    return [{"name": name, "a": a.get(name), "b": b.get(name)} for name in sorted(a | b)], summary


def _by_short_name(own: Results, other: Results) -> dict[str, Counter[str]]:
    """A registry puts `org/` before a name that a local folder has bare."""
    short = Counter(name.rpartition("/")[2] for name in own.tasks)

    def key(name: str) -> str:
        bare = name.rpartition("/")[2]
        return bare if name not in other.tasks and bare in other.tasks and short[bare] == 1 else name

    return {key(name): counts for name, counts in own.tasks.items()}
