"""A dataset's row as a conversation: a chat as it stands, or a trajectory in the words of the recipe's protocol."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ....envs.logs.content import Unusable
from ....envs.logs.read_atif import Log, is_atif
from ....envs.logs.rows import Row
from ....envs.trajectory import Turn
from ...rollout.conversation import answers
from ...rollout.loop import TEACHER_SCAFFOLD
from ...rollout.messages import Message, Reply, Tool
from ...rollout.protocols.seam import Action, ReplyProtocol, shown
from ...rollout.scaffolds import Scaffold
from .chat_rows import read_messages

_CONFIRMING = re.compile(
    r"(?:Current terminal state:\n)?(.*)\n\n(?:Are you sure you want to mark|Is the task done\?)", re.S
)


@dataclass(frozen=True)
class SftChat:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    taught: tuple[int, ...]
    """The messages to train on. Other replies are only context."""
    task: str = ""
    after_summary: int = 0
    """How many turns are left out, since the record does not have the context that they had."""

    @property
    def asked(self) -> list[str]:
        """All that is said to the model before the first reply that it is taught, and then each later user message."""
        first = self.taught[0]
        opening = "\n\n".join(message.text for message in self.messages[:first] if message.role in ("system", "user"))
        return [opening, *(message.text for message in self.messages[first:] if message.role == "user")]


def read_chat(row: Row, protocol: ReplyProtocol) -> SftChat:
    """Raises Unusable."""
    value = row.content()
    chat = _from_log(row.log(), protocol) if is_atif(value) else _from_messages(value, protocol)
    if not chat.taught:
        raise Unusable("it has no reply to train on")
    for index in chat.taught:
        if not chat.messages[index].text.strip() and not chat.messages[index].calls:
            raise Unusable(f"its reply in message {index} is empty")
    if not any(message.role == "user" and message.text.strip() for message in chat.messages[: chat.taught[0]]):
        raise Unusable("no user message comes before its first reply")
    return chat


def _from_messages(value: Any, protocol: ReplyProtocol) -> SftChat:
    messages, tools, taught = read_messages(value)
    return SftChat(tuple(messages), tuple(tools or protocol.shape.tools), tuple(taught))


def _from_log(log: Log, protocol: ReplyProtocol) -> SftChat:
    instead = "or name it in an RSR stage's discovery.imported"
    if log.other_tools:
        raise Unusable(f"it calls {', '.join(log.other_tools)}, which no protocol has; leave it out, {instead}")
    if log.trajectory.scaffold.removeprefix(TEACHER_SCAFFOLD) not in ("", Scaffold.name):
        raise Unusable(f"it had the help of the {log.trajectory.scaffold} scaffold; leave it out, {instead}")
    if protocol.terminal != (log.screen is not None):
        wanted = "bash or tools" if protocol.terminal else "terminus-2"
        raise Unusable(f"its outputs are not of this protocol's kind; set rollout.protocol to {wanted}, {instead}")
    trajectory = log.trajectory
    messages = [Message("system", protocol.system)] if protocol.system else []
    messages.append(Message("user", protocol.opening(log.written, log.screen or "")))
    turns, taught = list(takewhile(lambda turn: not turn.handoff, trajectory.turns)), []
    for index, turn in enumerate(turns):
        if not protocol.terminal and not turn.commands and not turn.failed:  # a closing word, with nothing to run
            turn = replace(turn, claim=index + 1 == len(trajectory.turns))
        acts = protocol.terminal or turn.commands or turn.claim
        reply = replace(_spelled(turn, protocol) if acts else Reply(turn.reply), reasoning=turn.reasoning).message
        taught += [len(messages)] if acts and not turn.malformed and index not in log.copied else []
        messages += [reply, *answers(reply, shown(_observed(turn, protocol)), list(map(shown, turn.outputs)))]
    return SftChat(
        tuple(messages), protocol.shape.tools, tuple(taught), trajectory.task, len(trajectory.turns) - len(turns)
    )


def _observed(turn: Turn, protocol: ReplyProtocol) -> str:
    """What speaks of the format is put in this protocol's words."""
    if turn.malformed:
        return protocol.parse(Reply(turn.reply)).complaint or turn.observation
    confirming = _CONFIRMING.match(turn.observation) if turn.claim and protocol.confirms else None
    return protocol.show(Action(claim=True), confirming[1], True) if confirming else turn.observation


def _spelled(turn: Turn, protocol: ReplyProtocol) -> Reply:
    """As it was written, if this protocol reads that as the same action."""
    action = protocol.parse(written := Reply(turn.reply))
    same = not action.complaint and (action.commands, action.claim) == (turn.commands, turn.claim)
    return written if same or turn.malformed else protocol.spell(turn)
