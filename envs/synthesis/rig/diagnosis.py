"""A policy's weaknesses, as rules find them in its trajectories."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from ...terminal.syntax import programs
from ...trajectory import Trajectory

_LOOKING = {"cat", "file", "find", "grep", "head", "less", "ls", "nl", "pwd", "rg", "stat", "tail", "tree", "wc"}


def _loops(attempt: Trajectory) -> bool:
    """The same commands with the same output, three times."""
    return max(Counter((t.commands, t.observation) for t in attempt.turns if t.commands).values(), default=0) >= 3


def _ignores_errors(attempt: Trajectory) -> bool:
    return any(turn.failed and turn.commands and after.claim for turn, after in pairwise(attempt.turns))


def _never_looks(attempt: Trajectory) -> bool:
    return bool(attempt.commands) and _LOOKING.isdisjoint(programs(attempt.commands[0]))


SIGNS: dict[str, Callable[[Trajectory], bool]] = {
    "false completion": lambda attempt: attempt.stop == "claimed" and attempt.verdict.outcome == "fail",
    "loops": _loops,
    "ignored errors": _ignores_errors,
    "never looking first": _never_looks,
    "broken format": lambda attempt: any(turn.malformed for turn in attempt.turns),
    "running out of turns": lambda attempt: attempt.stop in ("turns", "tokens", "time"),
}


def diagnose(attempts: Sequence[Trajectory]) -> list[str]:
    """The signs that a quarter or more of the attempts show, the commonest first."""
    counts = Counter({name: sum(map(shows, attempts)) for name, shows in SIGNS.items()})
    return [name for name, count in counts.most_common() if count and 4 * count >= len(attempts)]
