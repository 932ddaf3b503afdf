"""Streams whole logs: a record that is one, or all the events of a session."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path

from ...configs.sandbox import SandboxConfig
from ..trajectory import Trajectory
from .agents.aider import HIDDEN_NAME
from .detect import events_of, holds_a_log, read_log
from .rows import Row, read_rows

MAX_LOG_CHARACTERS = 64 << 20


@dataclass(frozen=True)
class Session:
    name: str
    """Its file's name without the suffix, and its number if the file holds several."""
    source: str
    """The same for one log however its file was named on the command line."""
    row: Row

    def trajectory(self) -> Trajectory:
        """Raises Unusable."""
        trajectory, trial = read_log(self.row.content()), self.row.trial
        return replace(trajectory, task=trial.task, verdict=trial.verdict) if trial else trajectory


def read_sessions(sources: Sequence[str], config: SandboxConfig) -> Iterator[Session]:
    for path, rows in groupby(read_rows(sources, config, MAX_LOG_CHARACTERS), _place):
        logs, path = _logs(path, rows), path.resolve()
        opening = list(islice(logs, 2))
        named = path.parent.parent.name if path.parent.name == "agent" else path.stem
        named = path.parent.name if path.name in ("events", "events.jsonl", HIDDEN_NAME) else named
        for number, row in enumerate(chain(opening, logs), 1):
            yield Session(f"{named}-{number}" if len(opening) > 1 else named, f"{path}#{number}", row)


def _place(row: Row) -> Path:
    """OpenHands also keeps a session as a folder, with one event in each file."""
    file = row.file or Path(row.where)
    return file.parent if row.where == str(file) and file.parent.name == "events" else file


def _logs(path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """A damaged line among events spoils their session, since it may have been an edit."""
    events: list[Row] = []
    damage, size, any_whole = "", 0, False
    for row in rows:
        if found := events_of(row.value):
            if events and events_of(events[-1].value) == found and found.starts_anew(row.value, events[-1].value):
                yield _session(path, events, damage)
                events, damage, size = [], "", 0
            if (size := size + row.size) > MAX_LOG_CHARACTERS:
                damage = f"over the limit of {MAX_LOG_CHARACTERS >> 20} MB"
                events.clear()
            events.append(row)
        elif row.problem and not any_whole and (events or row.where.endswith(", line 1")) and not damage:
            damage = f"cut off or damaged: {row.where.removeprefix(f'{path}, ')} is {row.problem}"
            first = row
        elif not events or holds_a_log(row.value):  # or else it is a line that only newer versions write
            if damage and not events:  # it was the first of many logs, and no event
                yield first
                damage = ""
            any_whole = True
            yield row
    if events:
        mixed = "it mixes a session's events with whole logs; keep the session in a file of its own"
        yield _session(path, events, damage or (mixed if any_whole else ""))
    elif damage:
        yield first


def _session(path: Path, events: list[Row], problem: str) -> Row:
    if path.name == "events":  # their files' numbers are not padded
        events = sorted(events, key=lambda row: (len(row.where), row.where))
    return Row(str(path), [row.value for row in events], problem, events[0].trial)
