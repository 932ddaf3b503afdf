"""One pass over metrics.jsonl: curves of bounded length, RSR's funnels, and where the time went."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict

from ...envs.storage import Record

MAX_POINTS = 400
_AXES = {
    **dict.fromkeys(("warmup", "calibration", "ppo"), "rpr"),
    **{phase: phase for phase in ("sft", "validation", "discovery")},
}
"""Each kind of step is counted by itself, or SFT's many quick steps would crowd out RPR's."""


class MetricsRow(Record):
    """Its other keys are the numbers."""

    model_config = ConfigDict(extra="allow")
    stage: str
    phase: str


@dataclass(frozen=True)
class _Bucket:
    count: int
    sum_x: int
    total: float
    low: float
    high: float

    def __add__(self, other: "_Bucket") -> "_Bucket":
        sums = self.count + other.count, self.sum_x + other.sum_x, self.total + other.total
        return _Bucket(*sums, min(self.low, other.low), max(self.high, other.high))


class Curve:
    """Means of neighbouring steps within a stage. Each keeps its extremes, so that thinning hides no spike."""

    def __init__(self) -> None:
        self._width = 1
        self._buckets: dict[tuple[int, int], _Bucket] = {}

    def add(self, stage: int, x: int, y: float) -> None:
        self._merge((stage, x // self._width), _Bucket(1, x, y, y, y))
        while len(self._buckets) > MAX_POINTS and self._width <= x:
            self._width *= 2
            narrow, self._buckets = self._buckets, {}
            for (own, place), bucket in narrow.items():
                self._merge((own, place // 2), bucket)

    def _merge(self, key: tuple[int, int], bucket: _Bucket) -> None:
        self._buckets[key] = self._buckets[key] + bucket if key in self._buckets else bucket

    def record(self) -> dict[str, Any]:
        """A point is: the stage's place on the axis, x, mean, lowest, highest."""
        points = [
            [stage, b.sum_x / b.count, *(float(f"{y:.5g}") for y in (b.total / b.count, b.low, b.high))]
            for (stage, _), b in self._buckets.items()
        ]
        return {"width": self._width, "points": points}


class _Axis:
    def __init__(self) -> None:
        self._steps = 0
        self._stages: list[dict[str, Any]] = []
        self._curves: dict[str, Curve] = defaultdict(Curve)

    def add(self, stage: str, numbers: dict[str, float]) -> None:
        self._steps += 1
        if not self._stages or self._stages[-1]["name"] != stage:
            self._stages.append({"name": stage, "first": self._steps})
        self._stages[-1]["last"] = self._steps
        for key, value in numbers.items():
            self._curves[key].add(len(self._stages) - 1, self._steps, value)

    def record(self) -> dict[str, Any]:
        curves = [{"key": key, **curve.record()} for key, curve in self._curves.items()]
        return {"steps": self._steps, "stages": self._stages, "curves": curves}


class Metrics:
    def __init__(self, steps: Iterable[MetricsRow]) -> None:
        self._axes: dict[str, _Axis] = defaultdict(_Axis)
        self._funnels: dict[str, dict[str, float]] = {}
        self._seconds: dict[str, dict[str, float]] = {}
        for step in steps:
            self._add(step)

    @property
    def stages(self) -> list[str]:
        return list(self._seconds)

    def _add(self, step: MetricsRow) -> None:
        seconds, numbers = self._seconds.setdefault(step.stage, defaultdict(float)), {}
        for key, value in (step.model_extra or {}).items():
            if key == "step" or not isinstance(value, int | float) or abs(value) > 1e300:
                continue
            if key.startswith("seconds/"):
                measuring = key == "seconds/rollout" and step.phase == "eval"
                seconds["evaluation" if measuring else key.removeprefix("seconds/")] += value
            else:
                numbers[key] = value
        if step.phase == "funnel":
            self._funnels[step.stage] = numbers
        elif step.phase in _AXES:
            self._axes[_AXES[step.phase]].add(step.stage, numbers)

    def record(self) -> dict[str, Any]:
        return {
            "axes": {name: axis.record() for name, axis in self._axes.items()},
            "funnels": [{"stage": stage, "counts": counts} for stage, counts in self._funnels.items()],
            "time": [{"stage": stage, "seconds": seconds} for stage, seconds in self._seconds.items() if seconds],
        }
