"""What the rigger knows of a task, and the interface to whoever writes its wrappers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ...tasks.task import Task, Wrapping
from ...trajectory import Trajectory

Stack = tuple[Wrapping, ...]
Decision = Literal["accept", "refine", "reject"]


@dataclass(frozen=True)
class Measurement:
    """Rollouts of a task under one stack of wrappers, or under none."""

    task: Task
    attempts: Sequence[Trajectory] = ()
    flaw: str = ""
    """What rules the stack out, whatever its pass rate."""
    in_band: bool = False

    @property
    def graded(self) -> list[Trajectory]:
        return [attempt for attempt in self.attempts if attempt.verdict.outcome != "error"]

    @property
    def passes(self) -> int:
        return sum(attempt.verdict.success for attempt in self.attempts)

    @property
    def rate(self) -> float:
        return self.passes / max(1, len(self.graded))

    def record(self) -> dict[str, object]:
        wrappers = list(map(str, self.task.wrappers))
        return {"wrappers": wrappers, "passes": self.passes, "rollouts": len(self.graded), "flaw": self.flaw}


class Writer(Protocol):
    """One object serves one task."""

    diagnosis: list[str]

    async def write(self) -> Stack | None:
        """The next stack to try, if there is one."""

    async def decide(self, trial: Measurement) -> Decision: ...
