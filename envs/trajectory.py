"""An attempt at a task, as text."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["pass", "fail", "error"]
Stop = Literal["claimed", "turns", "tokens", "time", "sandbox", "wrapper", "error"]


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

    def record(self) -> dict[str, object]:
        """As `--json` prints it."""
        return {"outcome": self.outcome, "checks": {"passed": self.passed, "total": self.total}, "reason": self.reason}


@dataclass(frozen=True)
class Keys:
    """Keystrokes for a terminal, or one key by tmux's name for it, and how long to wait afterwards."""

    text: str
    wait_s: float = 1.0


@dataclass(frozen=True)
class Aside:
    """A question and its answer, outside of the work."""

    prompt: str
    reply: str
    reasoning: str = ""


@dataclass(frozen=True)
class Handoff:
    """How a full context was summarised, and the message with which the work went on."""

    asides: tuple[Aside, ...]
    message: str


@dataclass(frozen=True)
class Turn:
    """One reply, the commands in it, and what the agent saw next. It holds no scaffolding."""

    reply: str
    commands: tuple[str, ...] = ()
    observation: str = ""
    failed: bool = False
    reasoning: str = ""
    keys: tuple[Keys, ...] = ()
    """What `commands` were typed as, in a terminal."""
    claim: bool = False
    handoff: Handoff | None = None
    """The summary that came just before the reply."""
    outputs: tuple[str, ...] = ()
    """With several commands in a shell, the observation's part from each."""

    @property
    def malformed(self) -> bool:
        return self.failed and not self.commands


@dataclass(frozen=True)
class Trajectory:
    task: str
    family: str
    instruction: str
    scaffold: str
    turns: tuple[Turn, ...]
    stop: Stop
    verdict: Verdict
    system: str = ""
    opening: str = ""
    """The first message, where the protocol makes it more than the instruction."""
    wrappers: tuple[str, ...] = ()
    """The names of the wrappers that it was played under."""
    privileged: bool = False
    """Whether a wrapper used the task's reference solution."""

    @property
    def commands(self) -> list[str]:
        return [command for turn in self.turns for command in turn.commands]

    @property
    def failed_turns(self) -> int:
        return sum(turn.failed for turn in self.turns)
