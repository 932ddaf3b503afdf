"""An attempt at a task, as text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["pass", "fail", "error"]
Stop = Literal["claimed", "turns", "tokens", "time", "sandbox", "harness", "wrapper", "error"]


@dataclass(frozen=True)
class Check:
    """One of a verifier's tests."""

    name: str
    passed: bool


@dataclass(frozen=True)
class Verdict:
    """The verifier's result. `total` is 0 when it left no valid report of its checks."""

    outcome: Outcome
    passed: int = 0
    total: int = 0
    reason: str = ""
    checks: tuple[Check, ...] = ()
    """Those whose names are known. Of very many, the failed ones come first and the rest are left out."""
    output: str = ""
    """What the verifier printed, with the middle cut out if it is long."""
    tampered: bool = False
    """Whether the episode failed because the agent interfered with the verifier."""

    @property
    def success(self) -> bool:
        return self.outcome == "pass" and not self.tampered

    def record(self) -> dict[str, object]:
        """As `--json` prints it. Only a verdict that is no pass says more."""
        more = {"failed_checks": [check.name for check in self.checks if not check.passed], "tampered": self.tampered}
        more = (
            {} if self.success else {name: value for name, value in (more | {"output": self.output}).items() if value}
        )
        checks = {"passed": self.passed, "total": self.total}
        return {"outcome": self.outcome, "checks": checks, "reason": self.reason, **more}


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
class Call:
    """A tool call in a log, and its result without the harness's framing. Any shell is `bash`, with a `command`."""

    tool: str
    arguments: Mapping[str, Any]
    output: str | None = None
    """None if the log does not have it."""
    exit_code: int | None = None
    ends: Literal["exact", "screen", "trimmed"] = "trimmed"
    """What is left of the output's white space: all, what a terminal shows, or none at its two ends."""
    unfinished: bool = False
    lasting: bool = True
    """Whether the next command starts in the folder where this one ends."""
    folder_before: str = ""
    folder_after: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    """A structured copy of the result."""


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
    calls: tuple[Call, ...] = ()
    """In a log that is read for replay, each call with its own result."""
    follow_up: str = ""
    """In such a log, what the user said next."""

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
    """Whether a wrapper or a guided start used the task's reference solution."""
    workdir: str = ""
    """Where the agent started, if its log says."""
    harness: str = field(default="", repr=False)
    """The name of the harness that it was played in, if the recipe names any."""

    @property
    def commands(self) -> list[str]:
        return [command for turn in self.turns for command in turn.commands]

    @property
    def failed_turns(self) -> int:
        return sum(turn.failed for turn in self.turns)
