"""Who won, computed from the arms' results. A verdict is None until the arms that it needs have run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

RACE_MINUTES = 15
TIME_SHARE, LEAST_GAIN, LEAST_SPEEDUP = 0.1, 0.10, 5
_ROUNDING = 1e-9
Results = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Point:
    arm: str
    name: str
    seconds: float
    pass_rate: float


@dataclass(frozen=True)
class Race:
    start: str
    minutes: float
    """How long TRL was given."""
    best: Point
    """TRL's best checkpoint; of equals, the earliest. Its time is the one that termrise may take a tenth of."""
    gain: float
    reached: Point | None
    """termrise's first evaluation that is at least as good."""

    @property
    def gains_enough(self) -> bool:
        return self.gain >= LEAST_GAIN - _ROUNDING

    @property
    def time_share(self) -> float | None:
        return self.reached.seconds / self.best.seconds if self.reached else None

    @property
    def won(self) -> bool:
        return self.time_share is not None and self.time_share <= TIME_SHARE + _ROUNDING


@dataclass(frozen=True)
class Verdicts:
    from_base: Race | None
    from_rsr: Race | None
    speedup: float | None

    @property
    def deciding(self) -> Race | None:
        if self.from_base is None:
            return None
        return self.from_base if self.from_base.gains_enough else self.from_rsr

    @property
    def race_won(self) -> bool | None:
        return self.deciding.won if self.deciding else None

    @property
    def speed_won(self) -> bool | None:
        return None if self.speedup is None else self.speedup >= LEAST_SPEEDUP - _ROUNDING


def episodes_per_s(result: Mapping[str, Any]) -> float:
    return result["episodes"] / result["seconds"]


def judge(results: Results) -> Verdicts:
    from_base = from_rsr = speedup = None
    if {"termrise", "trl-help"} <= results.keys():
        start, *later = _points(results, "termrise")
        from_base = _race(start, later, results, [arm for arm in ("trl", "trl-help") if arm in results])
    if {"termrise", "trl-rsr", "termrise-grpo"} <= results.keys():
        stages = _points(results, "termrise")
        start = next(point for point in stages if point.name == "rsr-1")
        later = [
            Point(p.arm, p.name, p.seconds - start.seconds, p.pass_rate) for p in stages[stages.index(start) + 1 :]
        ]
        from_rsr = _race(start, later + _points(results, "termrise-grpo")[1:], results, ["trl-rsr"])
        speedup = episodes_per_s(results["termrise-grpo"]) / episodes_per_s(results["trl-rsr"])
    return Verdicts(from_base, from_rsr, speedup)


def _race(start: Point, ours: Sequence[Point], results: Results, peers: Sequence[str]) -> Race:
    """`ours` lacks the start, so that termrise cannot win without training."""
    best = max((p for arm in peers for p in _points(results, arm)), key=lambda p: (p.pass_rate, -p.seconds))
    enough = (point for point in ours if point.pass_rate >= best.pass_rate - _ROUNDING)
    minutes = min(results[arm]["minutes"] for arm in peers)
    return Race(start.name, minutes, best, best.pass_rate - start.pass_rate, min(enough, key=_when, default=None))


def _when(point: Point) -> float:
    return point.seconds


def _points(results: Results, arm: str) -> list[Point]:
    return [Point(arm, point["name"], point["seconds"], point["pass_rate"]) for point in results[arm]["points"]]
