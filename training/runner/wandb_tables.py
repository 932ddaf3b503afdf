"""The tables that W&B gets after each stage."""

from collections.abc import Sequence
from typing import Any

from ...envs.storage import read_records
from ..evaluation.evaluate import TrialResult
from ..run.records import Rate
from ..run.run_dir import RunDir

_SAMPLES = 8  # of each outcome
_SAMPLE_CHARACTERS = 10_000


def tables(run: RunDir) -> dict[str, list[dict[str, Any]]]:
    """The run so far."""

    def rate(result: Rate) -> dict[str, Any]:
        return {"pass_rate": result.pass_rate, "low": result.ci95[0], "high": result.ci95[1], "n": result.n}

    def noted(file: str, keys: Sequence[str]) -> list[dict[str, Any]]:
        rows = ((s.name, row) for s in run.stages for row in read_records(run.stage_folder(s.name) / file))
        return [{"stage": name, **{key: row[key] for key in keys}} for name, row in rows]

    evaluated = [stage for stage in run.stages if stage.evaluated]
    return {
        "stages": [{"stage": stage.name, **rate(stage.eval), "seconds": stage.seconds} for stage in evaluated],
        "families": [
            {"stage": stage.name, "family": family, **rate(result)}
            for stage in evaluated
            for family, result in stage.eval.splits["test"].families.items()
        ],
        "suites": [
            {"stage": stage.name, "suite": name, **rate(result)}
            for stage in evaluated
            for name, result in stage.eval.suites.items()
        ],
        "decisions": noted("decisions.jsonl", ("kind", "text")),
        "alarms": noted("alarms.jsonl", ("step", "text", "cause", "remedy")),
    }


def sample_trajectories(attempts: Sequence[TrialResult]) -> list[dict[str, Any]]:
    return [
        _sample(attempt)
        for outcome in ("pass", "fail", "error")
        for attempt in [a for a in attempts if a.episode.trajectory.verdict.outcome == outcome][:_SAMPLES]
    ]


def _sample(attempt: TrialResult) -> dict[str, Any]:
    played = attempt.episode.trajectory
    turns = "\n\n".join(f"{turn.reply}\n{turn.observation}" for turn in played.turns)
    texts = {"instruction": played.instruction, "turns": turns, "reason": played.verdict.reason}
    about = {"task": played.task, "split": attempt.split, "outcome": played.verdict.outcome}
    return about | {name: text[:_SAMPLE_CHARACTERS].encode(errors="replace").decode() for name, text in texts.items()}
