"""Both sides' training time and memory, measured in one way, from their `metrics.jsonl`."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

Row = Mapping[str, Any]
_OFF_THE_CLOCK = ("eval", "start", "checkpoint")
_EVERY_S = 1.0


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def training_seconds(rows: Sequence[Row]) -> dict[str, float]:
    """The time trained by the end of each stage. Start-up and saving are left out."""
    total, by_stage = 0.0, {}
    for row in rows:
        if row["phase"] not in _OFF_THE_CLOCK:
            left_out = ("seconds/start", "seconds/checkpoint")
            total += sum(value for key, value in row.items() if key.startswith("seconds/") and key not in left_out)
        by_stage[row["stage"]] = total
    return by_stage


def episodes_played(rows: Sequence[Row]) -> int:
    """For training."""
    return sum(row.get("episodes") or 0 for row in rows if row["phase"] not in (*_OFF_THE_CLOCK, "validation"))


@contextmanager
def watch_memory(metrics: Path) -> Iterator[dict[int, int]]:
    """By the row that is under way, the largest sum of resident bytes over all that this process has started."""
    peaks: dict[int, int] = defaultdict(int)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_EVERY_S):
            row, resident = metrics.read_bytes().count(b"\n") if metrics.exists() else 0, 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    resident += process.memory_info().rss
            peaks[row] = max(peaks[row], resident)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def training_peak_gib(peaks: Mapping[int, int], rows: Sequence[Row]) -> float | None:
    on_the_clock = (peaks.get(index, 0) for index, row in enumerate(rows) if row["phase"] not in _OFF_THE_CLOCK)
    return max(on_the_clock, default=0) / 2**30 or None
