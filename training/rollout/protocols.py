"""Protocols: how a reply spells commands."""

import re
from dataclasses import dataclass
from typing import Protocol

from ...configs.schema import Rollout
from ..prompts import prompt
from .policy import Reply, ReplyShape


@dataclass(frozen=True)
class Action:
    commands: tuple[str, ...] = ()
    claim: bool = False
    complaint: str = ""
    """Feedback on a malformed reply, of which nothing runs."""


class ReplyProtocol(Protocol):
    system: str
    shape: ReplyShape

    def __init__(self, config: Rollout) -> None: ...

    def parse(self, reply: Reply) -> Action: ...

    def spell(self, command: str | None) -> str:
        """The reply that runs a command, or with None claims completion."""


class BashFence:
    """One fenced block a reply. A block that holds only `exit` claims completion."""

    _BLOCK = re.compile(r"^ *(`{3,})(\w*) *\r?\n(.*?)(?:^ *\1 *\r?$|\1\s*\Z|\Z)", re.MULTILINE | re.DOTALL)

    def __init__(self, config: Rollout) -> None:
        self.system = prompt("rollout/bash", one_line=config.one_line)
        limit = config.max_reply_tokens
        self.shape = ReplyShape(limit, "```bash\n", True, "```") if config.one_line else ReplyShape(limit)

    def parse(self, reply: Reply) -> Action:
        thought, closed, said = reply.text.partition("</think>")
        blocks = self._BLOCK.findall(said if closed else thought.partition("<think>")[0])
        command = next((body.strip() for _, language, body in blocks if language in ("bash", "sh", "shell", "")), "")
        if reply.cut or not command:
            return Action(complaint=prompt("rollout/malformed", cut=reply.cut))
        return Action(claim=True) if command in ("exit", "exit 0") else Action((command,))

    def spell(self, command: str | None) -> str:
        return f"```bash\n{command or 'exit'}\n```"


PROTOCOLS: dict[str, type[ReplyProtocol]] = {"bash": BashFence}
