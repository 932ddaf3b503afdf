"""Metrics: `metrics.jsonl` is the record, and W&B mirrors it."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...envs.progress import Progress
from ...envs.storage import stamped
from ..rollout.metrics import prefixed
from .wandb_logger import WandbLogger

Row = dict[str, Any]
_HELD_OUT = ("eval", "validation")


class MetricsLogger:
    """Only the main process's has a path and a mirror. `lines` are those that metrics.jsonl has already."""

    def __init__(self, path: Path | None, lines: Sequence[str], wandb: WandbLogger | None, progress: Progress) -> None:
        self.progress, self.wandb, self._path = progress, wandb, path
        self._lines, self._rows = list(lines), [json.loads(line) for line in lines]
        self.step = len(lines)
        self._seconds: dict[str, float] = defaultdict(float)
        self._since = time.monotonic()
        self._cut()

    @property
    def rows(self) -> list[Row]:
        return self._rows[: self.step]

    @property
    def stored(self) -> int:
        """How many rows there are, with those that a resumed stage has yet to come to."""
        return len(self._rows)

    @property
    def seconds(self) -> float:
        """Of the whole run. Work that a crash lost is not in it."""
        return seconds_of(self.rows) + time.monotonic() - self._since

    def began(self, since: float) -> None:
        """The time from then goes to the next row, as the run's start-up."""
        self._seconds["start"], self._since = time.monotonic() - since, since

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        """Adds the block's time to the next row."""
        started = time.monotonic()
        yield
        self._seconds[activity] += time.monotonic() - started

    def log(self, stage: str, phase: str, metrics: Mapping[str, float | None], rest: str = "other") -> None:
        """Writes one row. Time since the last row that no `timed` block covers goes under `rest`.

        A resumed stage that comes to the row that it has already leaves it as it is, and W&B is not told twice.
        """
        for name in metrics.keys() & {"step", "stage", "phase", "format_version"}:
            raise UserError(f'{stage}: every row of metrics has a "{name}" already; give your metric another name')
        now = time.monotonic()
        self._seconds[rest] += now - self._since - sum(self._seconds.values())
        numbers = {
            name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()
        }
        numbers |= prefixed("seconds", {name: round(seconds, 3) for name, seconds in self._seconds.items()})
        line = stamped({"step": self.step, "stage": stage, "phase": phase, **numbers})
        row = json.loads(line)
        if self.step >= len(self._rows) or _untimed(row) != _untimed(self._rows[self.step]):
            self.drop_later_rows()
            self._lines.append(line)
            self._rows.append(row)
            if self._path:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(line)
            if self.wandb:
                self.wandb.log(self.step, prefixed(phase, numbers))
        self.step += 1
        self._seconds.clear()
        self._since = now

    def drop_later_rows(self) -> None:
        if self.step < len(self._rows):
            del self._rows[self.step :], self._lines[self.step :]
            self._cut()

    def _cut(self) -> None:
        if self._path and self._path.exists():
            os.truncate(self._path, sum(len(line.encode()) for line in self._lines))


def seconds_of(rows: Iterable[Row]) -> float:
    return sum(value for row in rows for name, value in row.items() if name.startswith("seconds/"))


def episodes_of(rows: Iterable[Row]) -> int:
    """Those played on training tasks."""
    return sum(row.get("episodes", 0) + row.get("rollouts", 0) for row in rows if row["phase"] not in _HELD_OUT)


def _untimed(row: Row) -> Row:
    return {name: value for name, value in row.items() if not name.startswith("seconds/")}
