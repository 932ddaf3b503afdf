"""Each family's course through the steps of RPR: never solved, always solved or being learned, and the help left."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ...training.run.records import FamiliesRecord
from .files import RunFiles

MAX_COLUMNS, MAX_FAMILIES = 16, 300
_STATES = ("never solved", "no longer solved", "being learned", "always solved")


def describe_learning(files: RunFiles, stages: Sequence[str]) -> dict[str, Any] | None:
    """Neighbouring steps share a column. A family's state goes by the last quarter of the columns that it is in."""

    def rows() -> Iterator[tuple[str, FamiliesRecord]]:
        return ((name, row) for name in stages for row in files.rows(f"stages/{name}/families.jsonl", FamiliesRecord))

    if not (steps := sum(1 for _ in rows())):
        return None
    width = -(-steps // MAX_COLUMNS)
    passes, attempts = defaultdict[str, Counter[int]](Counter), defaultdict[str, Counter[int]](Counter)
    columns: dict[int, dict[str, Any]] = {}
    for step, (stage, row) in enumerate(rows()):
        columns.setdefault(step // width, {"stage": stage, "first": step + 1})["last"] = step + 1
        for family, count in row.attempts.items():
            attempts[family][step // width] += count
            passes[family][step // width] += row.passes.get(family, 0)
    families = []
    for name, tried in attempts.items():
        latest = list(tried)[-max(1, len(tried) // 4) :]
        passed, played = (sum(counts[column] for column in latest) for counts in (passes[name], tried))
        state = 0 if not passes[name].total() else 1 if not passed else 2 if passed < played else 3
        cells = [[passes[name][column], tried[column]] for column in columns]
        families.append(
            (state, name, {"name": name, "state": _STATES[state], "help": row.help.get(name), "cells": cells})
        )
    counts = Counter(_STATES[state] for state, _, _ in sorted(families))
    shown = [family for _, _, family in sorted(families)[:MAX_FAMILIES]]
    return {"columns": list(columns.values()), "counts": list(counts.items()), "families": shown}
