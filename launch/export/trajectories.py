"""Episodes as ATIF files, with training and held-out ones in folders of their own."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.redaction import redact
from ...envs.logs.content import Unusable
from ...envs.logs.read_atif import read_atif
from .source import StoredRun

TRAINING, HELD_OUT = "training", "held-out"


def write_trajectories(source: StoredRun, only: str | None, folder: Path) -> dict[str, Any]:
    """Returns how many there are of each use."""
    names, counts = source.stage_names(only), Counter({TRAINING: 0, HELD_OUT: 0})
    splits = {
        str(row.get("task")): str(row.get("split"))
        for name in source.stage_names(None)
        for _, row in source.rows(f"stages/{name}/eval.jsonl")
    }
    rolled_back = {stage.name for stage in source.finished if stage.rolled_back}
    for name, kind in ((name, kind) for name in names for kind in ("episodes", "eval")):
        relative = f"stages/{name}/{kind}.atif.jsonl"
        for line, document in source.rows(relative):
            try:
                task = read_atif(document).trajectory.task
                ours = document["extra"]["termrise"]
                _hide_path(document, source)
                ours["verdict"]["reason"] = redact(ours["verdict"]["reason"])
            except (Unusable, KeyError, TypeError, AttributeError) as reason:
                source.skip(relative, line, reason if isinstance(reason, Unusable) else "termrise did not write it")
                continue
            held_out = kind == "eval" or task in splits
            split = splits.get(task, "unknown") if held_out else "train"
            ours |= {"stage": name, "split": split, "held_out": held_out, "rolled_back": name in rolled_back}
            place = folder / HELD_OUT / _plain(split) / name if held_out else folder / TRAINING / name
            place.mkdir(parents=True, exist_ok=True)
            (place / f"{kind}-{line:06}-{_plain(task)}.atif.json").write_text(json.dumps(document) + "\n")
            counts[HELD_OUT if held_out else TRAINING] += 1
    if not counts.total():
        raise UserError(
            f"{source.path}: {only or 'the run'} has no episode yet; let it play some, or name another stage"
        )
    return dict(counts)


def _hide_path(document: dict[str, Any], source: StoredRun) -> None:
    for part in (document, *(document.get("subagent_trajectories") or ())):
        if part["agent"].get("model_name") == source.recipe.model.name:
            part["agent"]["model_name"] = source.base_model[0]


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[:80] or "_"
