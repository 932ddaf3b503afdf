"""The models that a stage has asked through `endpoint`, which may change while the stage is under way."""

from collections.abc import Iterable
from pathlib import Path

from ...envs.digests import digest
from ...envs.storage import read_record, write_record

TEACHER, PLANNER = "the teacher ", "runbooks by "


def note_teacher(stage: Path, text: str, rank: int = 0) -> None:
    """Before the first request. Any rank may make that, so each writes a file of its own."""
    if not (path := stage / "teachers" / f"{digest(text)[:8]}.{rank}.json").exists():
        write_record(path, {"taught_by": text})


def noted_teachers(stage: Path) -> list[str]:
    return sorted({read_record(path)["taught_by"] for path in stage.glob("teachers/[!.]*.json")}, key=_order)


def through_endpoint(teachers: Iterable[str]) -> list[str]:
    return [text for text in teachers if text.startswith((TEACHER, PLANNER))]


def _order(text: str) -> tuple[bool, str]:
    return text.startswith(PLANNER), text
