"""Commands in fenced blocks. A final `exit` claims completion."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ....configs.schema import RolloutConfig
from ....envs.terminal.fences import SHELLS, Block, split_blocks
from ....envs.terminal.syntax import split_exit
from ....envs.trajectory import Turn
from ...prompts import prompt
from ..messages import Reply, ReplyShape
from .seam import Action, ReplyProtocol

_ONE_LINE = re.compile(r"```bash\n(.*?)\s*+(?:```\s*)?")


def prose(reply: str) -> str:
    return "".join(part for part in split_blocks(reply) if isinstance(part, str)).strip()


def shell_action(commands: Sequence[str]) -> Action:
    """A final `exit` is a claim. If it ran, it would only bring a new shell."""
    last, joint = split_exit(commands[-1]) if commands else ("", "")
    return Action(tuple(filter(None, (*commands[:-1], last))), claim=bool(joint), conditional=joint == "&&")


class BashFence(ReplyProtocol):
    def __init__(self, config: RolloutConfig) -> None:
        self.system = prompt("rollout/bash", one_line=config.one_line)
        limit = config.max_reply_tokens
        self.shape = ReplyShape(limit, "```bash\n", True, "```") if config.one_line else ReplyShape(limit)

    def parse(self, reply: Reply) -> Action:
        if self.shape.one_line and (line := _ONE_LINE.fullmatch(reply.text)):
            blocks = [Block("bash", line[1], not reply.cut)]  # its fence is not the model's, and shows nothing
        else:
            blocks = [part for part in split_blocks(reply.text, reply.cut) if isinstance(part, Block)]
        # A block with no label is often the output that the model expects, so it runs only for want of another.
        chosen = [block for block in blocks if block.label in SHELLS] or [b for b in blocks if not b.label][:1]
        commands = [command for block in chosen if (command := block.body.strip())]
        if (unclosed := not all(block.closed for block in chosen)) or not commands:
            return Action(complaint=prompt("rollout/malformed", cut=reply.cut, unclosed=unclosed))
        skipped = any(block.body.strip() for block in blocks if block not in chosen)
        warning = prompt("rollout/partly_run", skipped=skipped, cut=reply.cut) if skipped or reply.cut else ""
        return replace(shell_action(commands), warning=warning)

    def show(self, action: Action, output: str, confirming: bool) -> str:
        return "\n".join(filter(None, (output, action.warning)))

    def spell(self, turn: Turn) -> Reply:
        command = "\n".join([*turn.commands, *["exit"] * (turn.claim or not turn.commands)])
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", command))])
        return Reply(f"{prose(turn.reply)}\n{fence}bash\n{command}\n{fence}".lstrip())
