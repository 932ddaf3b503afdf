"""All that a report says, as plain data."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from ...configs.redaction import masked
from ...training.evaluation.limits import LIMITS
from ...training.evaluation.seeds import FinishedRun, final_stage, over_seeds
from ...training.run.records import Alarm, Decision, Passed, RunRecord, StageRecord, StageStart, Summary
from .files import RunFiles
from .growth import PoolRows, describe_lineages, describe_rigging
from .learning import describe_learning
from .metrics import Metrics, MetricsRow
from .sample import Budget, sample_episodes


def describe(paths: Sequence[Path]) -> dict[str, Any]:
    readers = list({files.path: files for files in map(RunFiles, paths)}.values())
    labels, budget = _labels([files.path for files in readers]), Budget().shared_by(len(readers))
    runs = [{"label": label, **_describe_run(files, budget)} for label, files in zip(labels, readers, strict=True)]
    differences = _differences(readers, runs) if len(runs) > 1 else []
    seeds = over_seeds(list(filter(None, map(_finished, readers)))) if len(runs) > 1 else []
    seeds = seeds if any(len(row.seeds) > 1 for row in seeds) else []
    for files, run in zip(readers, runs, strict=True):
        run["notes"] = list(files.notes.values())
    return {"runs": runs, "differences": differences, "seeds": [row.as_dict() for row in seeds], "limits": LIMITS}


def _describe_run(files: RunFiles, budget: Budget) -> dict[str, Any]:
    run = files.record("run.json", RunRecord, vital=True) or RunRecord(id="", recipe={})
    recipe = masked(run.recipe)  # first, so that its secrets are known wherever else an older run has them
    summary = files.record("summary.json", Summary, vital=True) or Summary()
    metrics = Metrics(files.rows("metrics.jsonl", MetricsRow))
    finished, folders = [stage.name for stage in summary.stages], files.folders("stages")
    begun = list(dict.fromkeys([*finished, *metrics.stages, *folders]))
    names = [name for name in begun if name in folders]  # so a name is never a path
    measured = [stage.name for stage in summary.stages if stage.evaluated and not stage.rolled_back]
    ends = (measured[0], measured[-1]) if len(measured) > 1 else None
    model = recipe.get("model")
    return {
        "id": run.id,
        "evolution": files.is_evolution,
        "model": str(model.get("name", "")) if isinstance(model, dict) else "",
        "stages": [stage.model_dump(exclude={"actor", "critic", "pool"}) for stage in summary.stages],
        "final": measured[-1] if measured else None,
        "unfinished": [name for name in begun if name not in finished],
        "ended": summary.ended and asdict(summary.ended),
        **metrics.record(),
        "decisions": _notices(files, names, "decisions", Decision),
        "alarms": _notices(files, names, "alarms", Alarm),
        "learning": describe_learning(files, names),
        "lineages": describe_lineages(files, names, _pool(files, summary.stages)),
        "rigging": describe_rigging(files, names),
        "sample": sample_episodes(files, names, ends, budget),
        "recipe": _yaml(recipe),
        "stage_keys": [
            {"stage": name, "keys": _yaml(masked(record.config))}
            for name in names
            if (record := files.record(f"stages/{name}/stage.json", StageStart)) and record.config
        ],
    }


def _finished(files: RunFiles) -> FinishedRun | None:
    record, summary = files.record("run.json", RunRecord), files.record("summary.json", Summary)
    stage = final_stage(record, summary) if record and summary else None
    passed = files.record(f"stages/{stage}/passed.json", Passed) if stage else None
    return FinishedRun(files.path, record.recipe, passed) if record and passed else None


def _notices(files: RunFiles, stages: Sequence[str], name: str, kind: type[Decision | Alarm]) -> list[dict[str, Any]]:
    return [{"stage": s, **asdict(row)} for s in stages for row in files.rows(f"stages/{s}/{name}.jsonl", kind)]


def _pool(files: RunFiles, stages: Sequence[StageRecord]) -> PoolRows | None:
    return files.record(stages[-1].pool, PoolRows) if stages and stages[-1].pool else None


def _differences(readers: Sequence[RunFiles], runs: Sequence[dict[str, Any]]) -> list[dict[str, Any] | None]:
    """For each run, its final model's paired gain on the first run's, over the tasks that both have in one version."""
    from ...training.evaluation.intervals import paired_difference  # scipy takes a second to import

    def passed(files: RunFiles, stage: str | None) -> Passed:
        record = files.record(f"stages/{stage}/passed.json", Passed) if stage in files.folders("stages") else None
        return record or Passed(passed={})

    first, *others = (passed(files, run["final"]) for files, run in zip(readers, runs, strict=True))
    differences: list[dict[str, Any] | None] = [None]
    for other in others:
        changed = {name for name, key in first.keys.items() if other.keys.get(name, key) != key}
        shared = [name for name in first.passed if name in other.passed and name not in changed]
        before, after = ([side.passed[name] for name in shared] for side in (first, other))
        differences.append({"n": len(shared), **paired_difference(before, after)} if shared else None)
    return differences


def _labels(paths: Sequence[Path]) -> list[str]:
    """As few of the last folders as tell the runs apart, since a report is passed on."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [str(Path(*path.parts[-depth:])) for path in paths]


def _yaml(keys: dict[str, Any]) -> str:
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)
