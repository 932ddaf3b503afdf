"""Stored results, ours or Harbor's, and their comparison task by task."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ...envs.logs.content import Unusable
from ...envs.logs.harbor_job import is_job, is_trial, read_trial
from ...envs.storage import Record, read_record
from ..run.records import Gain, ModelStamp, Summary
from .intervals import clustered_wilson, paired_difference
from .versions import Version, instruction_digest, match

_log = logging.getLogger(__name__)
_COUNTS = ("attempts", "passes", "errors", "timeouts")


class ComparedSide(Record):
    pass_rate: float
    ci95: tuple[float, float]
    timeout_share: float
    error_share: float
    errors: int
    trained_on: int
    unpaired: int = 0
    taught_by: list[str] = []


class Comparison(Gain):
    """Of the `n` tasks that both sides have. The gain is from `a` to `b`."""

    n: int
    a: ComparedSide
    b: ComparedSide
    changed: int = 0
    unverified: int = 0
    suites: dict[str, "Comparison"] = {}


@dataclass
class Scored:
    """The attempts at one version of a task."""

    version: Version
    suites: Sequence[str] = ()
    trained_on: bool = False
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_COUNTS, 0)))

    @property
    def rate(self) -> float:
        return self.counts["passes"] / self.counts["attempts"]


@dataclass
class Results:
    tasks: dict[str, Scored] = field(default_factory=dict)
    taught_by: list[str] = field(default_factory=list)

    def add(self, name: str, task: Scored, outcome: str, timed_out: bool) -> None:
        """Another version under a name that is taken gets a number, as a second task of that name would."""
        own, number = name, 1
        while match(self.tasks.setdefault(own, task).version, task.version) == "changed":
            own = f"{name}~{(number := number + 1)}"
        counts = {"passes": outcome == "pass", "errors": outcome == "error", "timeouts": timed_out}
        self.tasks[own].counts.update({name: int(flag) for name, flag in counts.items()}, attempts=1)


def read_results(path: Path, config: SandboxConfig) -> Results:
    """From an evaluation's folder, a stage's, a run's (its last stage), or a Harbor job's."""
    if (path / "summary.json").exists():
        stages = Summary.read(path / "summary.json").stages
        path = path / "stages" / next(stage.name for stage in reversed(stages) if stage.evaluated)
    if (path / "evaluation.json").exists():
        return _read_evaluation(path)
    if (path / "passed.json").exists() and (path / "eval.jsonl").exists():
        return _read_stage(path)
    if path.is_dir() and is_job(path):
        return _read_job(path, config)
    raise UserError(
        f"{path}: holds no results; give a folder from `termrise eval --out`, a run or one of its stages, "
        "or one job's folder from `harbor run`"
    )


def _read_evaluation(path: Path) -> Results:
    if not (path / "results.json").exists():
        raise UserError(f"{path}: this evaluation is unfinished; run its command again")
    record = read_record(path / "results.json")
    results = Results(taught_by=record["summary"]["taught_by"])
    versions = record["versions"] if "versions" in record else _instructions(path)
    for attempt in record["attempts"]:
        task = Scored(versions.get(attempt["name"], {}), trained_on=attempt.get("trained_on", False))
        results.add(attempt["name"], task, attempt["outcome"], attempt["stop"] == "time")
    return results


def _instructions(path: Path) -> dict[str, Version]:
    """For an evaluation that recorded no versions. A task that has had several instructions gets none."""
    found = defaultdict(set)
    for file in path.glob("attempts/*.json"):
        with suppress(ValueError, LookupError, TypeError):
            ours = json.loads(file.read_bytes())["extra"]["termrise"]
            found[ours["task"]].add(instruction_digest(ours["instruction"]))
    return {name: {"instruction": digests.pop()} for name, digests in found.items() if len(digests) == 1}


def _read_stage(path: Path) -> Results:
    results = Results(taught_by=ModelStamp.of(path / "actor").taught_by)
    with (path / "eval.jsonl").open(encoding="utf-8") as lines:
        for row in (row for row in map(json.loads, lines) if row["split"] == "test"):
            version = {"key": row.get("key", ""), "instruction": instruction_digest(row["instruction"])}
            task = Scored(version, row.get("suites", ()))
            results.add(row["task"], task, row["verdict"]["outcome"], row["stop"] == "time")
    return results


def _read_job(path: Path, config: SandboxConfig) -> Results:
    results = Results()
    for folder in sorted(filter(is_trial, path.iterdir())):
        try:
            trial = read_trial(folder, config)
        except Unusable as reason:
            _log.warning("skipped %s", reason)
            continue
        if trial.verdict.outcome == "error":
            _log.warning("%s counts as an error: %s", folder, trial.verdict.reason)
        checksum = json.loads((folder / "result.json").read_bytes()).get("task_checksum") or ""
        results.add(trial.task, Scored({"checksum": str(checksum)}), trial.verdict.outcome, trial.timed_out)
    return results


def compare_results(first: Results, second: Results, by_name: bool = False) -> tuple[list[dict[str, Any]], Comparison]:
    """A record for each task, and a summary of those that both have in one version, or `by_name` in any."""
    records, pairs = [], []
    for name, a, b in sorted(_lined_up(first.tasks, second.tasks), key=lambda row: row[0]):
        version = match(a.version, b.version) if a and b else None
        records.append({"name": name, "a": a and a.counts, "b": b and b.counts, "version": version})
        pairs += [(a, b)] if a and b and (by_name or version != "changed") else []
    versions = Counter(record["version"] for record in records)
    if not pairs:
        cause = f", since {versions['changed']} of one name differ in their files" if versions["changed"] else ""
        raise UserError(f"the two results have no task in common{cause}; evaluate both on the same tasks")
    summary: dict[str, Any] = _paired(pairs) | {"changed": versions["changed"], "unverified": versions["unknown"]}
    for key, results in zip("ab", (first, second), strict=True):
        summary[key] |= {"unpaired": len(results.tasks) - len(pairs), "taught_by": results.taught_by}
    suites = defaultdict(list)
    for a, b in pairs:
        for name in b.suites or a.suites:
            suites[name].append((a, b))
    return records, Comparison(**summary, suites={name: Comparison(**_paired(own)) for name, own in suites.items()})


def _paired(pairs: Sequence[tuple[Scored, Scored]]) -> dict[str, Any]:
    sides = list(zip(*pairs, strict=True))
    rates = [[task.rate for task in side] for side in sides]
    summary: dict[str, Any] = {"n": len(pairs), **paired_difference(*rates)}
    for key, side, own in zip("ab", sides, rates, strict=True):
        total: Counter[str] = sum((task.counts for task in side), Counter())
        summary[key] = {
            "pass_rate": fmean(own),
            "ci95": list(clustered_wilson(own, total["attempts"])),
            "timeout_share": total["timeouts"] / total["attempts"],
            "error_share": total["errors"] / total["attempts"],
            "errors": total["errors"],
            "trained_on": sum(task.trained_on for task in side),
        }
    return summary


def _lined_up(
    first: dict[str, Scored], second: dict[str, Scored]
) -> Iterator[tuple[str, Scored | None, Scored | None]]:
    """By content, whatever the name. Then by name, also without the `org/` that a registry puts before it."""
    left, right = dict(first), dict(second)
    ways = (
        lambda name, task: task.version.get("key"),
        lambda name, task: task.version.get("checksum"),
        lambda name, task: name,
        lambda name, task: name.rpartition("/")[2],
    )
    for way in ways:
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for place, side in enumerate((left, right)):
            for name, task in side.items():
                groups[way(name, task)][place].append(name)
        for a, b in ((a[0], b[0]) for mark, (a, b) in groups.items() if mark and len(a) == len(b) == 1):
            yield a if f"/{b}".endswith(f"/{a}") else b, left.pop(a), right.pop(b)
    yield from ((name, task, None) for name, task in left.items())
    yield from ((name, None, task) for name, task in right.items())
