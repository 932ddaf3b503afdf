"""The interface of a protocol, which says how a reply spells its commands."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from ....configs.schema import RolloutConfig
from ....envs.trajectory import Keys, Turn
from ...prompts import prompt
from ..messages import Reply, ReplyShape

LOOK = (Keys("", 0),)
HandoffStep = Literal["summary", "questions", "answers", "resume"]


@dataclass(frozen=True)
class Action:
    commands: tuple[str, ...] = ()
    claim: bool = False
    complaint: str = ""
    """Feedback on a malformed reply, of which nothing runs."""
    keys: tuple[Keys, ...] = ()
    """In a terminal, what is typed. `commands` is then only for the record."""
    warning: str = ""
    conditional: bool = False
    """Whether the claim stands only if the commands succeed."""


def shown(observation: str) -> str:
    return observation or "(no output)"


class ReplyProtocol(ABC):
    system = ""
    finish = "exit"
    """The word by which scaffolds refer to a claim of completion."""
    terminal = False
    confirms = False
    """Whether completion must be claimed twice in a row."""

    def __init__(self, config: RolloutConfig) -> None:
        self.shape = ReplyShape(config.max_reply_tokens)

    @abstractmethod
    def parse(self, reply: Reply) -> Action: ...

    @abstractmethod
    def spell(self, turn: Turn) -> Reply:
        """A reply that has the turn's commands, or its claim."""

    def opening(self, instruction: str, screen: str) -> str:
        return instruction.strip()

    def show(self, action: Action, output: str, confirming: bool) -> str:
        """What the agent is told after an action."""
        return output

    def handoff(self, step: HandoffStep, **values: str) -> str:
        return prompt(f"rollout/handoff_{step}", **values)
