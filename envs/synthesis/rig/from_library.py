"""Writes wrappers without a model: the library's, each alone and by bisection, and then on top of the best."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ....configs.growth import RigConfig
from ...tasks.task import Wrapping
from ...terminal.syntax import programs
from ...wrappers.easier import reference_statements, work_in
from ...wrappers.kinds import Setup
from ...wrappers.stack import LIBRARY, kind_of
from .diagnosis import diagnose
from .trial import Decision, Measurement, Stack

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
    def __init__(self, baseline: Measurement, config: RigConfig, experience: Experience) -> None:
        self._config, self._experience = config, experience
        signs = diagnose(baseline.graded)
        self.diagnosis = ["too easy" if baseline.rate > config.high else "too hard", *signs]
        self._indicated = {name for sign in signs for name in _ANSWERS[sign]}
        self._nearest = baseline
        self._build_on(baseline)
        self._name, self._weak, self._strong = "", 0, 1  # levels that are known to do too little, and too much
        self._options: Mapping[str, Any] = {}

    async def write(self) -> Stack | None:
        if self._strong - self._weak <= 1 and not self._left and self._nearest is not self._base:
            self._build_on(self._nearest)
        if self._strong - self._weak > 1:
            self._level = (self._weak + self._strong) // 2
        elif self._left:
            self._name = max(self._left, key=lambda name: self._experience.promise(name, name in self._indicated))
            self._options, self._level = self._left.pop(self._name), kind_of(self._name).levels
            self._weak, self._strong = 0, self._level + 1
        else:
            return None
        new = Wrapping(self._name, self._level / kind_of(self._name).levels, self._options)
        return tuple(sorted((*self._base.task.wrappers, new), key=lambda w: not issubclass(kind_of(w.name), Setup)))

    async def decide(self, trial: Measurement) -> Decision:
        config = self._config
        short = not trial.flaw and (trial.rate > config.high if self._harder else trial.rate < config.low)
        if self._level == kind_of(self._name).levels:
            self._experience.note(self._name, not short and not trial.flaw)
        if trial.in_band and not trial.flaw:
            return "accept"
        self._weak, self._strong = (self._level, self._strong) if short else (self._weak, self._level)
        if not trial.flaw and self._distance(trial) < self._distance(self._nearest):
            self._nearest = trial
        return "refine"

    def _build_on(self, base: Measurement) -> None:
        """A stack that went past the band gets a wrapper that pulls the other way."""
        self._base, self._harder = base, base.rate > self._config.high
        unused = [name for name in allowed_wrappers(self._config) if all(name != w.name for w in base.task.wrappers)]
        fitting = {name: _options(name, base) for name in unused if kind_of(name).harder == self._harder}
        self._left = {name: options for name, options in fitting.items() if options is not None}

    def _distance(self, trial: Measurement) -> tuple[float, bool]:
        """From the band's middle. Of two that are as far, one that passes is nearer: harder is the easier way to go."""
        return abs(trial.rate - (self._config.low + self._config.high) / 2), not trial.passes


def _options(name: str, baseline: Measurement) -> dict[str, Any] | None:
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
        "head-start": (work, {}),
    }
    suits, options = fits.get(name, (True, {}))
    return options if suits else None
