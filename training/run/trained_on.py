"""The fingerprints of the tasks and rows that a stage trains on."""

from collections.abc import Iterable
from pathlib import Path

from ...configs.model import ModelConfig
from ...envs.dedup.fingerprints import FILE, Fingerprints, episode_fingerprints, read_fingerprints, task_fingerprint
from ...envs.storage import append_records, read_records
from ...envs.tasks.task import Task
from ...envs.wrappers.stack import with_chained
from ..models.revision import model_folder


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
