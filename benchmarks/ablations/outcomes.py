"""The file in which one seed's outcomes are kept, task by task."""

import sys
from typing import NamedTuple

from termrise.envs.storage import read_record, stamped, write_text

from .plan import COMPARISONS


class Result(NamedTuple):
    passed: dict[str, bool]
    episodes: int
    """Since the base model."""


def kept(path):
    """By comparison, its two sides."""
    record, pairs = read_record(path), {}
    if not isinstance(record["tasks"], dict):
        sys.exit(f"{path}: it is from the first release, whose comparisons differ; choose a new --out")
    for name, pair in record["comparisons"].items():
        tasks = record["tasks"][COMPARISONS[name].tasks]
        pairs[name] = [Result({t: mark == "1" for t, mark in zip(tasks, marks, strict=True)}, n) for marks, n in pair]
    return pairs


def all_kept(out):
    """Every seed's."""
    return [kept(path) for path in sorted(out.glob("seed-*.json"))]


def keep(path, pairs):
    """Adds to what the file has. A side's outcomes are one mark for each task of its set."""
    if not (pairs := (kept(path) if path.exists() else {}) | pairs):
        return
    sets = {name: COMPARISONS[name].tasks for name in pairs}
    tasks = {own: shared_tasks(pairs[name] for name in pairs if sets[name] == own) for own in sets.values()}
    marks = {
        name: [("".join(str(int(side.passed[task])) for task in tasks[sets[name]]), side.episodes) for side in pair]
        for name, pair in pairs.items()
    }
    write_text(path, stamped({"comparisons": marks, "tasks": tasks}))


def shared_tasks(pairs):
    return sorted(set.intersection(*(set(side.passed) for pair in pairs for side in pair)))
