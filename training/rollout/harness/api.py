"""What the three APIs have in common. Their readers raise one of `MALFORMED` for a request of the wrong shape."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ....envs.logs.entries import as_arguments
from ..messages import Message, Reply, Tool, ToolCall

Json = dict[str, Any]
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Answer:
    id: str
    reply: Reply
    context_tokens: int


class Api(Protocol):
    """Each function gets the request's body."""

    def messages(self, body: Json) -> Iterator[Message]: ...

    def tools(self, body: Json) -> Iterator[Tool]: ...

    def response(self, body: Json, answer: Answer) -> Json: ...

    def stream(self, body: Json, response: Json) -> Iterator[str]:
        """The same response, as server-sent events."""


def text_of(content: Any) -> str:
    """Text, or a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    texts = (part.get("text", part.get("refusal", f"[{part['type']}, which you cannot see]")) for part in content)
    return "\n\n".join(texts)


def said(role: str, content: Any) -> Message:
    roles: dict[str, Any] = {"developer": "system", "system": "system", "user": "user", "assistant": "assistant"}
    return Message(roles[role], text_of(content))


def call(name: str, arguments: Any, id: str) -> ToolCall:
    return ToolCall(text_of(name), as_arguments(arguments), text_of(id))


def result(id: str, content: Any) -> Message:
    return Message("tool", text_of(content), answers=call("", {}, id))


def tool(name: str, description: str | None, parameters: Mapping[str, Any] | None) -> Tool:
    schema = {**(parameters or {"type": "object"})}
    schema["properties"] = {**schema.get("properties", {})}
    return {
        "type": "function",
        "function": {"name": text_of(name), "description": text_of(description), "parameters": schema},
    }


def event(data: Json) -> str:
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


def conversation(messages: Iterable[Message]) -> list[Message]:
    """In a form that any chat template takes: a system message only at the start, and no speaker twice in a row."""
    joined: list[Message] = []
    calls: dict[str, ToolCall] = {}
    for message in messages:
        calls |= {each.id: each for each in message.calls}
        if message.answers:
            message = replace(message, answers=calls.get(message.answers.id, message.answers))
        elif message.role == "system" and joined and joined[-1].role != "system":
            message = replace(message, role="user")
        if joined and joined[-1].role == message.role != "tool":
            last = joined.pop()
            text = "\n\n".join(filter(None, (last.text, message.text)))
            message = Message(last.role, text, last.reasoning + message.reasoning, last.calls + message.calls)
        joined.append(message)
    if not joined or joined[-1].role in ("system", "assistant"):
        raise ValueError("the last message must be the user's or a tool's")
    return joined
