"""An attempt at a task, as text."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["pass", "fail", "error"]
Stop = Literal["claimed", "turns", "tokens", "time", "sandbox", "error"]


@dataclass(frozen=True)
class Verdict:
    """The verifier's result. `total` is 0 when it left no valid report of its checks."""

    outcome: Outcome
    passed: int = 0
    total: int = 0
    reason: str = ""

    @property
    def success(self) -> bool:
        return self.outcome == "pass"


@dataclass(frozen=True)
class Turn:
    """One reply, the commands in it, and what the agent saw next. It holds no scaffolding."""

    reply: str
    commands: tuple[str, ...] = ()
    observation: str = ""
    failed: bool = False


@dataclass(frozen=True)
class Trajectory:
    task: str
    family: str
    instruction: str
    scaffold: str
    turns: tuple[Turn, ...]
    stop: Stop
    verdict: Verdict

    @property
    def commands(self) -> list[str]:
        return [command for turn in self.turns for command in turn.commands]

    @property
    def failed_turns(self) -> int:
        return sum(turn.failed for turn in self.turns)
