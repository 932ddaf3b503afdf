"""Metrics: `metrics.jsonl` is the record, and W&B mirrors it."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from ..envs.progress import Progress
from .mirror import Mirror
from .rollout.episode import Episode
from .store.run_dir import append_records

Metrics = dict[str, float | None]


class Tracker:
    """Only the lead rank's has a path and a mirror."""

    def __init__(self, path: Path | None, first_step: int, mirror: Mirror | None, progress: Progress) -> None:
        self.step, self.progress = first_step, progress
        self._path, self._mirror = path, mirror
        self._seconds: dict[str, float] = defaultdict(float)
        self._since = time.monotonic()

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        """Adds the block's time to the next row."""
        started = time.monotonic()
        yield
        self._seconds[activity] += time.monotonic() - started

    def log(self, stage: str, phase: str, metrics: Mapping[str, float | None], rest: str = "other") -> None:
        """Writes one row. Time since the last row that no `timed` block covers goes under `rest`."""
        now = time.monotonic()
        self._seconds[rest] += now - self._since - sum(self._seconds.values())
        numbers = {
            name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()
        }
        numbers |= prefixed("seconds", {name: round(seconds, 3) for name, seconds in self._seconds.items()})
        if self._path:
            append_records(self._path, [{"step": self.step, "stage": stage, "phase": phase, **numbers}])
        if self._mirror:
            self._mirror.log(self.step, prefixed(phase, numbers))
        self.step += 1
        self._seconds.clear()
        self._since = now


def prefixed(prefix: str, metrics: Mapping[str, float | None]) -> Metrics:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def episode_metrics(episodes: Sequence[Episode]) -> Metrics:
    """Every share is of all the episodes, so that errors and limits stay in the denominator."""
    if not episodes:
        return {"episodes": 0}
    attempts = [episode.trajectory for episode in episodes]
    stops = Counter(attempt.stop for attempt in attempts)
    return {
        "episodes": len(attempts),
        "pass_rate": fmean(attempt.verdict.success for attempt in attempts),
        "false_completions": fmean(a.stop == "claimed" and a.verdict.outcome == "fail" for a in attempts),
        "errors": sum(attempt.verdict.outcome == "error" for attempt in attempts),
        "error_retries": sum(episode.retries for episode in episodes),
        "turns": fmean(len(attempt.turns) for attempt in attempts),
        "reply_tokens": fmean(sum(len(span.ids) for span in episode.replies) for episode in episodes),
        **{f"limit/{limit}": stops[limit] / len(attempts) for limit in ("turns", "tokens", "time", "sandbox")},
    }
