"""Reads and replays the logs, one at a time, and selects those that may become tasks."""

import json
import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...dedup.overlap import Overlap
from ...digests import digest
from ...logs.content import Unusable
from ...logs.sessions import Session
from ...tasks.task import Task
from ...trajectory import Trajectory
from .dropped import Dropped
from .ledger import Ledger
from .options import Options
from .replay.replay import replay
from .replay.workspace import Workspace, save

_log = logging.getLogger(__name__)
_CANARY = re.compile(r"BENCHMARK DATA SHOULD NEVER APPEAR|canary GUID", re.IGNORECASE)
_SAY_EVERY = 1000


class HeldOut:
    """The evaluation tasks."""

    def __init__(self, tasks: Iterable[Task], words: int | None) -> None:
        self.overlap = Overlap(tasks := list(tasks), words)
        self._names = {key: task.name for task in tasks for key in (task.name, task.lineage, _words(task.instruction))}

    def refuse(self, workspace: Workspace) -> None:
        same = self._names.get(workspace.task) or self._names.get(_words(workspace.request))
        texts = [workspace.request, *(file.text for file in workspace.shown)] if self._names else []
        reasons = (self.overlap.of_text(text) for text in texts)
        if why := f"it attempts the held-out {same}" if same else next(filter(None, reasons), ""):
            raise Dropped("it overlaps an evaluation task", why)


@dataclass(frozen=True)
class Selection:
    held_out: HeldOut
    options: Options
    from_log: bool
    """Whether the log's own commands are to be the reference."""

    def refuse(self, trajectory: Trajectory, workspace: Workspace) -> None:
        self.held_out.refuse(workspace)
        if len(workspace.files) < self.options.min_files or workspace.line_count < self.options.min_lines:
            raise Dropped("it shows too little", f"{len(workspace.files)} files and {workspace.line_count} lines")
        if self.options.replay_only:
            return
        if any(map(_CANARY.search, (trajectory.opening, workspace.request, *(file.text for file in workspace.shown)))):
            raise Dropped("it overlaps an evaluation task", "it holds a benchmark's canary")
        if trajectory.privileged:
            raise Dropped("it had help from a reference solution")
        if self.from_log and (verdict := workspace.verdict).outcome == "fail":
            raise Dropped("it is known to have failed", verdict.reason)
        if self.from_log and not workspace.request:
            raise Dropped("it has no request")
        if self.from_log and not any(step.acts for step in workspace.steps):
            raise Dropped("it changes nothing", _calls(trajectory))


def _calls(trajectory: Trajectory) -> str:
    tools = Counter(call.tool for turn in trajectory.turns for call in turn.calls)
    return f"its tool calls: {', '.join(f'{count} {tool}' for tool, count in tools.most_common(8)) or 'none'}"


def _no_content(trajectory: Trajectory, workspace: Workspace) -> dict[str, str]:
    paths = f"{len(workspace.files)} paths are only named, and {len(workspace.withheld)} are the agent's own work"
    return {"reached": "replayed", "reason": "it shows no file's content", "detail": f"{paths}; {_calls(trajectory)}"}


def take_in(sessions: Iterable[Session], selection: Selection, ledger: Ledger, out: Path, replays: Path) -> None:
    """A log that the ledger has, with the same content, is left as it is."""
    for number, session in enumerate((s for s in sessions if not Path(s.source).is_relative_to(out)), 1):
        if number % _SAY_EVERY == 0:
            _log.info("replay: %d logs", number)
        source, content = _text(session.source), _digest(session)
        name, before = ledger.known(source) or (ledger.new_name(_text(session.name), source), "")
        if before == content:
            continue
        if before:
            for stale in (replays / name, *(out / f"{name}-{mode}" for mode in ledger.modes(name))):
                shutil.rmtree(stale, ignore_errors=True)
            ledger.forget_modes(name)
        entry = _replayed(session, selection, replays / name)
        ledger.enter(name=name, source=source, place=_text(session.row.where), content=content, **entry)


def _replayed(session: Session, selection: Selection, folder: Path) -> dict[str, object]:
    reached = "found"
    try:
        try:
            trajectory, reached = session.trajectory(), "read"
            workspace, reached = replay(trajectory), "replayed"
        except (Unusable, RecursionError, ValueError, LookupError, TypeError) as error:
            # Logs come in more shapes than any reader foresees, and one must not end a run over thousands.
            why = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise Dropped("it cannot be read" if reached == "found" else "it cannot be replayed", why) from error
        selection.refuse(trajectory, workspace)
    except Dropped as dropped:
        return {"reached": reached, "reason": dropped.reason, "detail": dropped.detail}
    save(workspace, folder)
    if selection.options.replay_only:
        return {"reached": "selected"} if workspace.shown else {**_no_content(trajectory, workspace)}
    twins = digest(_words(workspace.request) or folder.name, workspace.task, workspace.root)
    return {"reached": reached, "final": False, "twins": twins, "rank": workspace.line_count + len(workspace.files)}


def _digest(session: Session) -> str:
    try:
        return digest(json.dumps(session.row.value, default=str), session.row.problem, session.row.trial)
    except RecursionError:
        return "too deep"


def _words(text: str) -> str:
    return " ".join(text.split())


def _text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()
