"""What a policy is shown, and what it gives back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

THINK, END_THINK = "<think>", "</think>"
Tool = Mapping[str, Any]  # in OpenAI's form


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float = 1.0
    forced: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    """The ids with which each of an episode's first replies starts, or of which it consists."""


@dataclass(frozen=True)
class ReplyShape:
    """What a protocol fixes of a reply. `opening` and `closing` are added, not sampled."""

    max_tokens: int
    opening: str = ""
    one_line: bool = False
    closing: str = ""
    tools: tuple[Tool, ...] = ()
    min_tokens: int = 1
    """With less room than this, the context counts as full."""
    max_thinking_tokens: int | None = None
    """In place of `rollout.max_thinking_tokens`."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str = "call00000"


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call whose result a tool's message is."""
    aid: str = ""
    """Scaffolding that follows the text."""
    example: bool = False
    """Whether the whole message is scaffolding."""

    def as_json(self, content: str, calls: list[tuple[ToolCall, Any]]) -> dict[str, Any]:
        """In the form that chat templates and OpenAI share, with the content and the calls' arguments as given."""
        result: dict[str, Any] = {"role": self.role, "content": content}
        if calls:
            result["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
                for call, arguments in calls
            ]
        return result | ({"tool_call_id": self.answers.id, "name": self.answers.name} if self.answers else {})


@dataclass(frozen=True)
class Reply:
    """`text` holds no reasoning, so nothing that was only thought can run."""

    text: str
    cut: bool = False
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    """A reply that was cut off has none, unless the cut came after them all."""
    tokens: int = 0

    @property
    def message(self) -> Message:
        return Message("assistant", self.text, self.reasoning, self.calls)


def split_reasoning(written: str, opened: bool = False) -> tuple[str, str]:
    """(reasoning, answer). `opened` says that the prompt ends inside the reasoning."""
    return _split(written, opened)[:2]


def is_reasoning(written: str, opened: bool) -> bool:
    """Whether the text ends inside reasoning."""
    return _split(written, opened)[2]


def _split(written: str, inside: bool) -> tuple[str, str, bool]:
    """A tag within a command is only text. An end tag with no start ends reasoning that a server's prompt began."""
    reasoning = answer = ""
    for piece in re.split(f"({THINK}|{END_THINK})", written):
        if inside:
            inside = piece != END_THINK
            reasoning += piece if piece not in (THINK, END_THINK) else ""
        elif piece == THINK and not _in_command(answer):
            inside = True
        elif piece == END_THINK and (not _in_command(answer) or (answer.endswith("\n") and THINK not in answer)):
            reasoning, answer = reasoning + answer, ""
        else:
            answer += piece
    return reasoning, answer, inside


def _in_command(text: str) -> bool:
    """Whether the text ends within a fence, a JSON object, or a tag that holds commands."""
    pairs = (
        ("{", "}"),
        ("<response>", "</response>"),
        ("<tool_call>", "</tool_call>"),
        ("invoke name=", "invoke>"),
        ("<function_calls>", "</function_calls>"),
        ("<|tool_call_start|>", "<|tool_call_end|>"),
    )
    return text.count("```") % 2 == 1 or any(text.count(start) > text.count(end) for start, end in pairs)
