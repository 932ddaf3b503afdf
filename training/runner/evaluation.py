"""A stage's evaluation, as the run directory and W&B keep it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from ...envs.storage import read_record, write_record
from ..evaluation.evaluate import TrialResult, compare, summarise, summarise_suites
from ..evaluation.limits import count_limits
from ..run.run_dir import RunDir, read_records
from ..stage import StageContext

_log = logging.getLogger(__name__)
_SAMPLES = 8  # of each outcome
_SAMPLE_CHARACTERS = 10_000


def record_evaluation(attempts: Sequence[TrialResult], context: StageContext, run: RunDir) -> dict[str, Any]:
    """Pairs it with the stage before and with the base model."""
    passed, members = outcomes(attempts, "test"), {name: set(tasks) for name, tasks in context.suites.items()}
    context.keep("eval", (_row(attempt, members) for attempt in attempts))
    context.keep_trajectories("eval", [attempt.episode for attempt in attempts])
    if context.hardware.ranks.is_main_process:
        record = {"passed": passed, "validation": outcomes(attempts, "validation")}
        keys = {attempt.task.name: attempt.task.key for attempt in attempts}
        listed = {name: [task for task in passed if task in tasks] for name, tasks in members.items()}
        write_record(context.folder / "passed.json", {**record, "keys": keys, "suites": listed})
    summary = summarise(attempts)
    summary["suites"] = suites = summarise_suites(attempts, context.suites, context.recipe)
    metrics = {name: value for name, value in summary.items() if isinstance(value, int | float)}
    metrics |= {f"{split}/pass_rate": result["pass_rate"] for split, result in summary["splits"].items()}
    metrics |= {f"suites/{name}/pass_rate": result["pass_rate"] for name, result in suites.items()}
    summary["limits"] = count_limits([attempt for attempt in attempts if attempt.split == "test"], context.recipe)
    metrics |= {f"limit_met/{name}": count for name, count in summary["limits"].items()}
    context.tracker.log(context.name, "eval", metrics)
    evaluated = [stage for stage in run.stages if stage["evaluated"]]
    for result in suites.values():
        result.update(vs_base=None, vs_previous=None)
    for key, earlier in zip(("vs_base", "vs_previous"), evaluated[:1] + evaluated[-1:], strict=False):
        before = read_record(run.stage_folder(earlier["name"]) / "passed.json")["passed"]
        summary[key] = compare(before, passed)
        for name, result in suites.items():
            result[key] = compare(before, {task: rate for task, rate in passed.items() if task in members[name]})
    for what, result in (("test tasks", summary), *((f"tasks of {name}", result) for name, result in suites.items())):
        low, high = result["ci95"]
        rate = f"{result['pass_rate']:.1%} ({low:.1%} to {high:.1%})"
        _log.info("%s: pass rate %s on %d %s, %d errors", context.name, rate, result["n"], what, result["errors"])
    return summary


def _row(attempt: TrialResult, members: Mapping[str, set[str]]) -> dict[str, Any]:
    suites = [name for name, tasks in members.items() if attempt.task.name in tasks]
    about = {"split": attempt.split, "suites": suites, "run": attempt.run, "key": attempt.task.key}
    return about | attempt.episode.record()


def outcomes(attempts: Iterable[TrialResult], split: str) -> dict[str, float]:
    """By task, whether it passed, or after several attempts the share that did."""
    passes: dict[str, list[bool]] = defaultdict(list)
    for attempt in attempts:
        if attempt.split == split:
            passes[attempt.task.name].append(attempt.passed)
    return {name: own[0] if len(own) == 1 else fmean(own) for name, own in passes.items()}


def last_validation(run: RunDir) -> dict[str, float]:
    """Of the run's present model."""
    name = next(stage["name"] for stage in reversed(run.stages) if stage["evaluated"])
    return read_record(run.stage_folder(name) / "passed.json")["validation"]


def tables(run: RunDir, attempts: Sequence[TrialResult]) -> dict[str, list[dict[str, Any]]]:
    """For W&B: the run so far, and a sample of its last stage's `attempts`."""

    def rate(result: dict[str, Any]) -> dict[str, Any]:
        return {"pass_rate": result["pass_rate"], "low": result["ci95"][0], "high": result["ci95"][1], "n": result["n"]}

    def noted(file: str, keys: Sequence[str]) -> list[dict[str, Any]]:
        rows = ((s["name"], row) for s in run.stages for row in read_records(run.stage_folder(s["name"]) / file))
        return [{"stage": name, **{key: row[key] for key in keys}} for name, row in rows]

    evaluated = [stage for stage in run.stages if stage["evaluated"]]
    return {
        "stages": [{"stage": stage["name"], **rate(stage["eval"]), "seconds": stage["seconds"]} for stage in evaluated],
        "families": [
            {"stage": stage["name"], "family": family, **rate(result)}
            for stage in evaluated
            for family, result in stage["eval"]["splits"]["test"]["families"].items()
        ],
        "suites": [
            {"stage": stage["name"], "suite": name, **rate(result)}
            for stage in evaluated
            for name, result in stage["eval"].get("suites", {}).items()
        ],
        "decisions": noted("decisions.jsonl", ("kind", "text")),
        "alarms": noted("alarms.jsonl", ("step", "text", "cause", "remedy")),
        f"trajectories/{run.stages[-1]['name']}": [
            _sample(attempt)
            for outcome in ("pass", "fail", "error")
            for attempt in [a for a in attempts if a.episode.trajectory.verdict.outcome == outcome][:_SAMPLES]
        ],
    }


def _sample(attempt: TrialResult) -> dict[str, Any]:
    played = attempt.episode.trajectory
    turns = "\n\n".join(f"{turn.reply}\n{turn.observation}" for turn in played.turns)
    texts = {"instruction": played.instruction, "turns": turns, "reason": played.verdict.reason}
    about = {"task": played.task, "split": attempt.split, "outcome": played.verdict.outcome}
    return about | {name: text[:_SAMPLE_CHARACTERS].encode(errors="replace").decode() for name, text in texts.items()}
