"""A stage's evaluation, as the run directory and W&B keep it."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from ...envs.storage import read_record, write_record
from ..stage import Context
from ..store.run_dir import RunDir, read_records
from .evaluate import Attempt, compare, summarise

_log = logging.getLogger(__name__)
_SAMPLES = 8  # of each outcome
_SAMPLE_CHARACTERS = 10_000


def record_evaluation(attempts: Sequence[Attempt], context: Context, run: RunDir) -> dict[str, Any]:
    """Pairs it with the stage before and with the base model."""
    context.keep("eval", ({"split": attempt.split, **attempt.episode.record()} for attempt in attempts))
    context.keep_trajectories("eval", [attempt.episode for attempt in attempts])
    passed = outcomes(attempts, "test")
    if context.hardware.ranks.lead:
        write_record(context.folder / "passed.json", {"passed": passed, "validation": outcomes(attempts, "validation")})
    summary = summarise(attempts)
    metrics = {name: value for name, value in summary.items() if isinstance(value, int | float)}
    metrics |= {f"{split}/pass_rate": result["pass_rate"] for split, result in summary["splits"].items()}
    context.tracker.log(context.name, "eval", metrics)
    evaluated = [stage for stage in run.stages if stage["evaluated"]]
    for key, earlier in zip(("vs_base", "vs_previous"), evaluated[:1] + evaluated[-1:], strict=False):
        summary[key] = compare(read_record(run.stage_folder(earlier["name"]) / "passed.json")["passed"], passed)
    low, high = summary["ci95"]
    rate = f"{summary['pass_rate']:.1%} ({low:.1%} to {high:.1%})"
    _log.info("%s: pass rate %s on %d test tasks, %d errors", context.name, rate, summary["n"], summary["errors"])
    return summary


def outcomes(attempts: Iterable[Attempt], split: str) -> dict[str, bool]:
    return {attempt.task.name: attempt.passed for attempt in attempts if attempt.split == split}


def last_validation(run: RunDir) -> dict[str, bool]:
    """Of the run's present model."""
    name = next(stage["name"] for stage in reversed(run.stages) if stage["evaluated"])
    return read_record(run.stage_folder(name) / "passed.json")["validation"]


def tables(run: RunDir, attempts: Sequence[Attempt]) -> dict[str, list[dict[str, Any]]]:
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
        "decisions": noted("decisions.jsonl", ("kind", "text")),
        "alarms": noted("alarms.jsonl", ("step", "text", "cause", "remedy")),
        f"trajectories/{run.stages[-1]['name']}": [
            _sample(attempt)
            for outcome in ("pass", "fail", "error")
            for attempt in [a for a in attempts if a.episode.trajectory.verdict.outcome == outcome][:_SAMPLES]
        ],
    }


def _sample(attempt: Attempt) -> dict[str, Any]:
    played = attempt.episode.trajectory
    turns = "\n\n".join(f"{turn.reply}\n{turn.observation}" for turn in played.turns)
    texts = {"instruction": played.instruction, "turns": turns, "reason": played.verdict.reason}
    about = {"task": played.task, "split": attempt.split, "outcome": played.verdict.outcome}
    return about | {name: text[:_SAMPLE_CHARACTERS].encode(errors="replace").decode() for name, text in texts.items()}
