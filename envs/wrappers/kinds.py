"""What a wrapper's writer fills in. No hook can reach the verifier, or decide a verdict."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...configs.errors import SandboxError
from ..env import Observation
from ..seeds import derive_seed
from ..tasks.task import Script, Task


class WrapperError(SandboxError):
    """A wrapper raised, hung or is malformed."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"the wrapper {name} failed: {cause}")


@dataclass(frozen=True)
class Blocked:
    reason: str
    """What the agent sees in place of the command's output."""


class Wrapper:
    """One object serves one episode. A subclass's annotated attributes are its options."""

    harder: ClassVar[bool] = True
    uses_reference: ClassVar[bool] = False
    levels: ClassVar[int] = 4
    """How many strengths can be told apart."""

    task: Task
    strength: float
    look: Callable[[str], str]
    """Runs a command in the agent's sandbox, out of its sight."""
    solved: Callable[[], bool]

    @property
    def level(self) -> int:
        """The strength, from 1 to `levels`."""
        return max(1, math.ceil(self.strength * self.levels - 1e-6))

    def rng(self, *parts: object) -> random.Random:
        """The same in every episode of the task: failing by chance teaches nothing."""
        return random.Random(derive_seed(self.task.instruction, type(self).__name__, *parts))

    def opening(self, instruction: str) -> str:
        """What the agent is told at the start, and at each later step of the task."""
        return instruction


class Setup(Wrapper):
    def commands(self) -> Sequence[str]:
        """They run before the agent starts, and cost it nothing."""
        return ()

    def ran(self, command: str, output: str) -> None:
        """After each of them."""

    def reference(self, script: Script) -> Script:
        """What is left of the reference solution after them."""
        return script


class Rules(Wrapper):
    def filter_action(self, command: str) -> str | Blocked:
        return command

    def modify_transition(self, command: str, seen: Observation) -> Observation:
        """After a command that ran."""
        return seen

    def filter_observation(self, text: str) -> str:
        return text

    def on_claim(self) -> str | None:
        """Text refuses a claim of completion."""
        return None
