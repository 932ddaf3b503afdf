"""Writes a stage's part of the run directory: metrics, episodes, decisions, and what the actor has learned from."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from ...configs.schema import Recipe
from ...envs.dedup.fingerprints import chat_fingerprint
from ...envs.logs.rows import Tally
from ...envs.storage import append_records
from ..ranks import Ranks
from ..rollout.episode import Episode
from ..rollout.loop import TEACHER_SCAFFOLD
from .metrics import MetricsLogger
from .records import Decision
from .trained_on import TEACHER, TrainedOn, note_teacher, noted_teachers

_log = logging.getLogger(__name__)


class Recorder:
    """Every rank makes each call, and only the main process writes."""

    def __init__(self, name: str, folder: Path, recipe: Recipe, metrics: MetricsLogger, ranks: Ranks) -> None:
        self.name, self.folder, self.metrics, self._recipe, self._ranks = name, folder, metrics, recipe, ranks
        self.timed, self.progress = metrics.timed, metrics.progress

    @property
    def rows(self) -> list[dict[str, Any]]:
        """This stage's rows of metrics.jsonl."""
        return [row for row in self.metrics.rows if row["stage"] == self.name]

    @cached_property
    def trained_on(self) -> TrainedOn:
        """Only for the main process."""
        return TrainedOn(self.folder)

    def log(self, phase: str, metrics: Mapping[str, float | None], rest: str = "other") -> None:
        """Adds a row to metrics.jsonl and to W&B. Time that no `timed` block covers goes under `rest`."""
        self.metrics.log(self.name, phase, metrics, rest)

    def write(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        """Adds rows to NAME.jsonl in the stage's folder. A resume cuts the file back to its checkpoint."""
        if self._ranks.is_main_process:
            append_records(self.folder / f"{name}.jsonl", records)

    def write_trajectories(self, name: str, episodes: Iterable[Episode]) -> None:
        """As ATIF, a document a line."""
        if self._ranks.is_main_process:
            # A resumed stage does not know which of its teachers played an episode that it has kept.
            noted, role = noted_teachers(self.folder), TEACHER
            teacher = " or ".join(text.removeprefix(role) for text in noted if text.startswith(role))
            with (self.folder / f"{name}.atif.jsonl").open("a", encoding="utf-8") as file:
                for episode in episodes:
                    model = (
                        teacher if episode.trajectory.scaffold.startswith(TEACHER_SCAFFOLD) else self._recipe.model.name
                    )
                    file.write(json.dumps(episode.atif(model)) + "\n")

    def decide(self, decision: Decision) -> None:
        self.write("decisions", [asdict(decision)])
        _log.log(logging.WARNING if decision.kind == "rollback" else logging.INFO, "%s: %s", self.name, decision.text)

    def note_chat(self, messages: Sequence[str]) -> None:
        """Notes that a dataset's row is trained on, so that its task is never taken for a held-out one."""
        if self._ranks.is_main_process:
            self.trained_on.add_chats([chat_fingerprint(messages)])

    def note_teacher(self, role: str) -> None:
        """Before the endpoint is asked in this role."""
        assert self._recipe.endpoint
        note_teacher(self.folder, f"{role}{self._recipe.endpoint.model}", self._ranks.rank)

    def report_rows(self, tally: Tally, phase: str) -> None:
        """Says how many rows of a dataset can be used, and why the others cannot."""
        self.log(phase, dict(tally.counts))
        rows, skipped = tally.counts["rows"], len(tally.skipped)
        _log.info("%s: %d of %d rows can be used", self.name, rows - skipped, rows)
        if skipped:
            self.write("skipped", tally.skipped)
            listed = self.folder / "skipped.jsonl"
            _log.warning("%s: %d are skipped; %s has them all%s", self.name, skipped, listed, tally.first())
