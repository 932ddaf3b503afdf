"""A run's gate. It works in the background, and its record is gate.json.

Only a draw makes a verdict count, so nothing that is drawn depends on how far the background has come.
"""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ...configs.errors import MachineError, UserError
from ...configs.sandbox import SandboxConfig
from ...envs.gate.admission import UNPREPARED, TaskValidator
from ...envs.gate.gate import ValidationResult
from ...envs.pool.gated import Admit
from ...envs.sandbox.choice import needs_preparing
from ...envs.storage import read_record, write_record
from ...envs.tasks.read import Broken
from ...envs.tasks.task import Task
from ..ranks import Ranks
from ..rollout.episode import Episode
from ..rollout.stream import Rollouts
from ..stopping import Stopped, asked

_log = logging.getLogger(__name__)
_NAMED = 10


class Gating:
    """The main process gates. Every other node prepares what is admitted, in case it has a store of its own."""

    def __init__(
        self, run: Path, config: SandboxConfig, generated: Collection[str], rollouts: Rollouts[Any], ranks: Ranks
    ) -> None:
        self.record = run / "gate.json"
        self._validator, self._rollouts, self._ranks = TaskValidator(config, generated), rollouts, ranks
        self._config = config
        self._rows: dict[str, dict[str, Any]] = {}
        self._begun: dict[str, Future[ValidationResult]] = {}
        self._settled: dict[str, ValidationResult] = {}  # the same on every rank
        self._lock, self._closed = threading.Lock(), False
        self._left_out: Sequence[Broken] = ()
        self._training: set[str] = set()
        self._to_name = 0

    def begin(self, train: Sequence[Task], held_out: Sequence[Task], left_out: Sequence[Broken], resumed: bool) -> bool:
        """On the main process. A `resumed` run keeps its admissions. True if a task has changed since it was gated."""
        self._left_out, self._training = left_out, {task.name for task in train}
        tasks = {task.name: task for task in (*train, *held_out)}
        stored = read_record(self.record) if self.record.exists() else {}
        rows, reasons = stored.get("gated", []), {row["name"]: row["reason"] for row in stored.get("unread", ())}
        edited = {
            row["name"]
            for row in rows
            if "key" in row and row["name"] in tasks and row["key"] != tasks[row["name"]].key
        }
        if resumed:
            self._rows = {row["name"]: row for row in rows if row["name"] not in edited}
            self._left_out = [
                Broken(b.name, reasons.get(b.name, b.reason)) for b in left_out if b.name not in self._rows
            ]
            if edited:
                _log.warning("%d training tasks, such as %s, were edited and start afresh", len(edited), min(edited))
        return bool(edited)

    def mended(self, train: Sequence[Task]) -> set[str]:
        """On the main process: the tasks that lacked only an image, which the user has prepared since."""

        def is_mended(task: Task, row: dict[str, Any]) -> bool:
            return row["ok"] or (row["reason"].startswith(UNPREPARED) and not needs_preparing(task, self._config))

        return {task.name for task in train if task.name in self._rows and is_mended(task, self._rows[task.name])}

    def admit(self, tasks: Sequence[Task], on_done: Callable[[], None] = lambda: None) -> list[ValidationResult]:
        """All ranks call it, and wait."""
        if new := list({task.name: task for task in tasks if task.name not in self._settled}.values()):
            verdicts = self._gathered(list(map(self._start, new)) if self._ranks.is_main_process else [], on_done)[0]
            usable = [task for task, each in zip(new, verdicts, strict=True) if each.ok or each.fit_unwrapped]
            self.prepare(usable, on_main_process=False)
            self._settled |= {each.name: each for each in verdicts}
            if self._ranks.is_main_process:
                self._note(new, verdicts)
        return [self._settled[task.name] for task in tasks]

    def prepare(self, admitted: Sequence[Task], on_main_process: bool = True) -> None:
        """All ranks call it."""
        ranks = self._ranks
        own = admitted if ranks.rank == ranks.local_main_rank and (on_main_process or not ranks.is_main_process) else ()
        problems = self._gathered([self._rollouts.in_background(self._validator.prepare(task)) for task in own])
        for rank, of_rank in enumerate(problems):
            for task, problem in zip(admitted, of_rank, strict=False):
                if problem:
                    raise MachineError(f"{task.name} was admitted, but cannot run on rank {rank}'s node: {problem}")

    def on_images(self, tasks: Sequence[Task]) -> list[Task]:
        """On the main process: all but those that began on the host's programs, and so must stay there."""
        return [task for task in tasks if "host's programs" not in self._rows.get(task.name, {}).get("sandbox", "")]

    def look_ahead(self, draw: Callable[[Admit], object]) -> None:
        """Runs `draw`, which is a likely next draw from a copy of the pool, for the verdicts that it asks for."""

        def run() -> None:
            with suppress(CancelledError, MachineError, UserError):  # the real draw meets any error again
                draw(lambda tasks: [future.result() for future in list(map(self._start, tasks))])

        if self._ranks.is_main_process:
            threading.Thread(target=run, name="look ahead", daemon=True).start()

    def prove(self, episodes: Iterable[Episode], stage: str) -> None:
        """A pass shows that a task without a reference solution can be solved."""
        passed = (episode.trajectory.task for episode in episodes if episode.trajectory.verdict.success)
        rows = [row for name in passed if (row := self._rows.get(name)) and not row["proven"]]
        for row in rows:
            _mark_proven(row, stage)
        if rows:
            self.save()

    def announce(self) -> None:
        """From now on, the first few rejections are logged as they come."""
        self._to_name = _NAMED

    def save(self) -> None:
        if self._ranks.is_main_process:
            rows, pending = list(self._rows.values()), len(self._training - self._rows.keys())
            write_record(self.record, {"gated": rows, "unread": list(map(asdict, self._left_out)), "pending": pending})

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for future in self._begun.values():
                future.cancel()
        self._validator.close()

    def _start(self, task: Task) -> Future[ValidationResult]:
        with self._lock:
            if self._closed:
                raise CancelledError
            if task.name not in self._begun:
                self._begun[task.name] = self._rollouts.in_background(self._verdict(task))
            return self._begun[task.name]

    async def _verdict(self, task: Task) -> ValidationResult:
        """A rejection that no checkpoint holds is not taken from the record, since an outage may have caused it."""
        row = self._rows.get(task.name)
        # Wrappers are no part of a task's key. A row without a key is from a gate that counted fewer checks.
        if task.wrappers or not (row and "key" in row and (row["ok"] or row["fit_unwrapped"])):
            return await self._validator.admit(task)
        if problem := await self._validator.prepare(task):
            raise MachineError(f"{task.name} was admitted, but cannot run here: {problem}")
        return ValidationResult(**{each.name: row[each.name] for each in fields(ValidationResult) if each.name in row})

    def _gathered(self, futures: Sequence[Future[Any]], on_done: Callable[[], None] = lambda: None) -> list[list[Any]]:
        """Each rank's results. After a signal none counts, since it may have ended a sandbox too."""
        for future in futures:
            while not asked() and not wait([future], 0.2).done:
                pass
            on_done()
        shares: list[Any] = self._ranks.gather(asked() or [future.result() for future in futures])
        if numbers := [share for share in shares if isinstance(share, int)]:
            raise Stopped(numbers[0])
        return shares

    def _note(self, tasks: Sequence[Task], verdicts: Sequence[ValidationResult]) -> None:
        for task, verdict in zip(tasks, verdicts, strict=True):
            proof = self._rows.get(task.name, {}).get("proven_by")
            self._rows[task.name] = row = asdict(verdict) | {"key": task.key}
            if proof:
                _mark_proven(row, proof)
            if not verdict.ok and self._to_name:
                self._to_name -= 1
                fate = "goes without its wrappers" if verdict.fit_unwrapped else "is rejected and replaced"
                rest = "" if self._to_name else f" (any later ones are only in {self.record})"
                _log.warning("%s %s: %s%s", task.name, fate, verdict.reason, rest)
        self.save()


def _mark_proven(row: dict[str, Any], stage: str) -> None:
    row.update(proven=True, proven_by=stage, reason=f"proven by a pass in {stage}" if row["ok"] else row["reason"])
