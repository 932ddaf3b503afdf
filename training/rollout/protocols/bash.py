"""One fenced block a reply. A block that holds only `exit` claims completion."""

import re

from ....configs.schema import RolloutConfig
from ....envs.trajectory import Turn
from ...prompts import prompt
from ..messages import Reply, ReplyShape
from .seam import Action, ReplyProtocol

_BLOCK = re.compile(r"^ *(`{3,})(\w*) *\r?\n(.*?)(?:^ *\1 *\r?$|\1\s*\Z|\Z)", re.MULTILINE | re.DOTALL)


def prose(reply: str) -> str:
    return _BLOCK.sub("", reply).strip()


class BashFence(ReplyProtocol):
    def __init__(self, config: RolloutConfig) -> None:
        self.system = prompt("rollout/bash", one_line=config.one_line)
        limit = config.max_reply_tokens
        self.shape = ReplyShape(limit, "```bash\n", True, "```") if config.one_line else ReplyShape(limit)

    def parse(self, reply: Reply) -> Action:
        blocks = _BLOCK.findall(reply.text)
        command = next((body.strip() for _, language, body in blocks if language in ("bash", "sh", "shell", "")), "")
        if reply.cut or not command:
            return Action(complaint=prompt("rollout/malformed", cut=reply.cut))
        return Action(claim=True) if command in ("exit", "exit 0") else Action((command,))

    def spell(self, turn: Turn) -> Reply:
        command = "\n".join(turn.commands) or "exit"
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", command))])
        return Reply(f"{prose(turn.reply)}\n{fence}bash\n{command}\n{fence}".lstrip())
