"""split.json, which records the split of each task, so that a resumed run keeps it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...configs.errors import UserError
from ...envs.dedup.text import squeezed
from ...envs.digests import digest
from ...envs.storage import read_record, stamped, write_text
from ...envs.tasks.task import Split, Task
from .records import Passed

FILE = "split.json"


class Place(NamedTuple):
    """What a run made of one task. A run of an earlier release kept only the split."""

    split: Split | None
    """None if it was left out."""
    family: str = ""
    wording: str = ""
    """A digest of its instruction."""
    key: str = ""
    """Of a held-out task, its version."""

    def is_of(self, task: Task) -> bool:
        return self.wording in ("", wording_of(task))


def write_places(run: Path, places: Mapping[str, Place]) -> None:
    write_text(run / FILE, stamped({"columns": Place._fields, "tasks": places}))


def read_places(run: Path) -> dict[str, Place]:
    """Of a run that has evaluated its base model."""
    try:
        if (run / FILE).exists():
            return {name: Place(*row) for name, row in read_record(run / FILE)["tasks"].items()}
        return _places_from_results(run)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{run / FILE}: damaged ({error!r}); put it back, or choose a new run.dir") from error


def _places_from_results(run: Path) -> dict[str, Place]:
    """A run of an earlier release has no split.json."""
    base = run / "stages/base"
    gate: dict[str, Any] = read_record(run / "gate.json") if (run / "gate.json").exists() else {}
    places = {row["name"]: Place(None) for row in (*gate.get("unread", ()), *gate.get("gated", ()))}
    passed = Passed.read(base / "passed.json")
    places |= {row[0]: Place("train") for row in read_record(base / "pool.json")["tasks"]}
    places |= dict.fromkeys(passed.passed, Place("test")) | dict.fromkeys(passed.validation, Place("validation"))
    if (base / "eval.jsonl").exists():
        with (base / "eval.jsonl").open("rb") as lines:
            for row in map(json.loads, lines):
                places[row["task"]] = Place(row["split"], "", digest(squeezed(row["instruction"])))
    return {name: place._replace(key=passed.keys.get(name, "")) for name, place in places.items()}


def wording_of(task: Task) -> str:
    return digest(squeezed(task.instruction))
