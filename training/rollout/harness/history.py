"""Follows a harness's conversations. Each request brings a whole one, as the harness has kept it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ....envs.logs.assemble import assemble
from ....envs.logs.entries import Answered, Called, Entry, Said
from ....envs.logs.spelled import with_spelled_calls
from ....envs.trajectory import Turn
from ..messages import Message, Reply
from ..scaffolds import Scaffold


class History:
    """It puts back what the harness has lost or never had: replies exactly as written, and the scaffold's words."""

    def __init__(self, scaffold: Scaffold) -> None:
        self._scaffold = scaffold
        self.turns: list[Turn] = []
        self._known: dict[int, Message] = {}  # by `_keys`
        self._unanswered: dict[int, int] = {}  # by a reply's key, the number of its turn
        self._asked: Sequence[Message] = ()  # the latest request that had a reply
        self.instruction = self.aid = ""

    def start(self, instruction: str) -> None:
        """The first request of a harness that starts again is no retry of its last one."""
        self.instruction, self._asked = instruction.strip(), ()

    def restore(self, sent: Sequence[Message]) -> list[Message]:
        """The messages to show the policy. What follows one of its replies is noted as that turn's observation."""
        keys = _keys(sent)
        # A call on the side, such as for a title, does not hold the instruction, and gets no help.
        on_task = any(self.instruction in message.text for message in sent)
        last = max((index for index, message in enumerate(sent) if message.role == "assistant"), default=0)
        number = self._unanswered.pop(keys[last], None)
        if number is None and sent[last].role == "assistant" and self._is_latest(sent[last]):
            number = self._unanswered.popitem()[1]  # the harness has edited what came before it
        if number is not None:
            turn = self.turns[number] = self._turn(sent[last], sent[last + 1 :], self.turns[number].reasoning)
            self.aid = self._scaffold.after(turn) if on_task else self.aid
        elif self._asks_again(sent):
            self.turns[-1] = replace(self.turns[-1], commands=(), failed=True, claim=False)
        if on_task and self.aid:
            self._known[keys[-1]] = replace(sent[-1], aid=self.aid)
        return [self._known.get(key, message) for key, message in zip(keys, sent, strict=True)]

    def add(self, sent: Sequence[Message], reply: Reply) -> None:
        key, self._asked, self._latest = _keys([*sent, reply.message])[-1], sent, reply.message
        self._known[key], self._unanswered[key] = reply.message, len(self.turns)
        self.turns.append(self._turn(reply.message, (), reply.reasoning))

    def _is_latest(self, reply: Message) -> bool:
        waits = next(reversed(self._unanswered.values()), None) == len(self.turns) - 1
        return waits and _essence(reply) == _essence(self._latest)

    def _asks_again(self, sent: Sequence[Message]) -> bool:
        """Whether the harness has thrown the latest reply away, with or without a word on it."""
        count = len(self._asked)
        if not count or len(sent) < count or any(message.role == "assistant" for message in sent[count:]):
            return False
        return sent[: count - 1] == self._asked[:-1] and sent[count - 1].text.startswith(self._asked[-1].text)

    def _turn(self, reply: Message, following: Sequence[Message], reasoning: str) -> Turn:
        """The readers of agents' logs know how harnesses spell commands and exit statuses."""
        entries: list[Entry] = [Said("agent", reply.text), *(Called(c.id, c.name, c.arguments) for c in reply.calls)]
        entries += [Answered(m.answers.id, m.text) if m.answers else Said("user", m.text) for m in following]
        try:
            read = assemble(with_spelled_calls(entries), "").turns[0]
        except (RecursionError, OverflowError):  # degenerate JSON, in the reply or in a command's output
            read = Turn(reply.text, ())
        commands = tuple(command for command in read.commands if command.strip() != self._scaffold.finish)
        observation = "\n".join(message.text for message in following)
        return Turn(reply.text, commands, observation, read.failed, reasoning, claim=commands != read.commands)


def _keys(messages: Sequence[Message]) -> list[int]:
    """For each message, a key of the conversation up to it."""
    return list(accumulate(messages, lambda key, message: hash((key, _essence(message))), initial=0))[1:]


def _essence(message: Message) -> tuple[str, ...]:
    """What survives a harness's keeping of it."""
    calls = (f"{call.name} {json.dumps(call.arguments, sort_keys=True)}" for call in message.calls)
    return message.role, message.text.strip(), *calls
