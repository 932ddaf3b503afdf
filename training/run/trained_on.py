"""What a stage learns from: the fingerprints of its tasks and rows, and the models that it asks through `endpoint`."""

from collections.abc import Iterable
from pathlib import Path

from ...configs.model import ModelConfig
from ...envs.dedup.fingerprints import FILE, Fingerprints, episode_fingerprints, read_fingerprints, task_fingerprint
from ...envs.digests import digest
from ...envs.storage import append_records, read_record, read_records, write_record
from ...envs.tasks.task import Task
from ...envs.wrappers.stack import with_chained
from ..models.revision import model_folder

TEACHER, PLANNER = "the teacher ", "runbooks by "


class TrainedOn:
    """A stage's trained_on.jsonl, which a resume cuts back to its checkpoint as it does every file of rows."""

    def __init__(self, stage: Path) -> None:
        self._path = stage / "trained_on.jsonl"
        rows = read_records(self._path)
        self._kept = {kind: {row[kind] for row in rows if kind in row} for kind in ("task", "chat")}
        if not rows:
            self.add_chats(sorted(episode_fingerprints(stage).chats))

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(frozenset(self._kept["task"]), frozenset(self._kept["chat"]))

    def add_tasks(self, tasks: Iterable[Task]) -> None:
        self._add("task", (task_fingerprint(part) for task in tasks for part in with_chained(task)))

    def add_chats(self, fingerprints: Iterable[str]) -> None:
        self._add("chat", fingerprints)

    def _add(self, kind: str, fingerprints: Iterable[str]) -> None:
        if new := [each for each in dict.fromkeys(fingerprints) if each not in self._kept[kind]]:
            self._kept[kind].update(new)
            append_records(self._path, ({kind: each} for each in new))


def carried_by(actor: str, model: ModelConfig) -> Fingerprints:
    """`actor` is a stage's, or the recipe's model, which may be on the Hub."""
    return read_fingerprints(model_folder(model.source_of(actor), FILE))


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
