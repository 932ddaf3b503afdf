"""Writes wrappers without a model: the library's, each at full strength first, and then by bisection."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ...configs.growth import Rig as RigConfig
from ..tasks.task import Wrapping
from ..terminal.syntax import programs
from ..wrappers.easier import reference_statements, work_in
from ..wrappers.kinds import Setup
from ..wrappers.stack import LIBRARY, kind_of
from .diagnosis import diagnose
from .trial import Decision, Stack, Trial

_MAX_STACK = 3
_ANSWERS = {
    "false completion": ("hint", "claim-guard"),
    "loops": ("hint", "reference-hint"),
    "ignored errors": ("hint", "claim-guard", "fails-first"),
    "never looking first": ("preview", "distraction", "look-alikes"),
    "broken format": ("hint",),
    "running out of turns": ("head-start", "preview"),
}


class Experience:
    """How often each wrapper has reached the band, on any task. What works on this policy is then tried sooner."""

    def __init__(self) -> None:
        self._reached: dict[str, list[bool]] = defaultdict(list)

    def note(self, name: str, reached: bool) -> None:
        self._reached[name].append(reached)

    def promise(self, name: str, indicated: bool) -> float:
        return (sum(self._reached[name]) + 1 + indicated) / (len(self._reached[name]) + 3)


def allowed_wrappers(config: RigConfig) -> list[str]:
    """Raises UserError for a name that is no wrapper's."""
    kinds = {name: kind_of(name, "rig.wrappers") for name in config.wrappers or LIBRARY}
    return [name for name, kind in kinds.items() if config.use_reference or not kind.uses_reference]


class FromLibrary:
    def __init__(self, baseline: Trial, config: RigConfig, experience: Experience) -> None:
        self._config, self._experience, self._harder = config, experience, baseline.rate > config.high
        signs = diagnose(baseline.graded)
        self.diagnosis = ["too easy" if self._harder else "too hard", *signs]
        self._indicated = {name for sign in signs for name in _ANSWERS[sign]}
        fitting = {name: _options(name, baseline) for name in allowed_wrappers(config)}
        self._left = {n: o for n, o in fitting.items() if o is not None and kind_of(n).harder == self._harder}
        self._kept: Stack = ()  # wrappers that helped, though not enough
        self._rate = baseline.rate
        self._name, self._weak, self._strong = "", 0, 1  # levels that are known to do too little, and too much
        self._options: Mapping[str, Any] = {}

    async def write(self) -> Stack | None:
        if self._strong - self._weak > 1:
            self._level = (self._weak + self._strong) // 2
        elif self._left:
            self._name = max(self._left, key=lambda name: self._experience.promise(name, name in self._indicated))
            self._options, self._level = self._left.pop(self._name), kind_of(self._name).levels
            self._weak, self._strong = 0, self._level + 1
        else:
            return None
        wrappers = (*self._kept, Wrapping(self._name, self._level / kind_of(self._name).levels, self._options))
        return tuple(sorted(wrappers, key=lambda wrapping: not issubclass(kind_of(wrapping.name), Setup)))

    async def decide(self, trial: Trial) -> Decision:
        config, full = self._config, self._level == kind_of(self._name).levels
        short = not trial.flaw and (trial.rate > config.high if self._harder else trial.rate < config.low)
        if full:
            self._experience.note(self._name, not short and not trial.flaw)
        if trial.in_band and not trial.flaw:
            return "accept"
        self._weak, self._strong = (self._level, self._strong) if short else (self._weak, self._level)
        moved = trial.rate < self._rate if self._harder else trial.rate > self._rate
        if short and moved and self._strong - self._weak == 1 and len(self._kept) < _MAX_STACK - 1:
            self._kept, self._rate = trial.task.wrappers, trial.rate
        return "refine"


def _options(name: str, baseline: Trial) -> dict[str, Any] | None:
    """None if the wrapper could have no effect on such rollouts."""
    task, attempts = baseline.task, baseline.graded
    work = work_in(reference_statements(task))
    used = list(dict.fromkeys(tool for attempt in attempts for text in attempt.commands for tool in programs(text)))
    longest = max((len(turn.observation) for attempt in attempts for turn in attempt.turns), default=0)
    most = max(len(attempt.commands) for attempt in attempts)
    spare = [tool for tool in used if tool not in programs("\n".join(work))]
    fits: dict[str, tuple[object, dict[str, Any]]] = {
        "missing-tool": (spare, {"tools": spare}),
        "tight-budget": (most > max(1, len(work)), {"commands": most}),
        "cut-output": (longest > 16, {}),
        "noisy-output": (most > 1, {}),
        "hint": (task.hints, {}),
        "reference-hint": (work, {}),
        "head-start": (len(work) > 1, {}),
    }
    suits, options = fits.get(name, (True, {}))
    return options if suits else None
