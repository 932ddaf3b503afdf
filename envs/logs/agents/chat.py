"""Lists of messages: OpenAI's chat and Responses items, Anthropic's blocks, and mini-swe-agent's logs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from ..content import Words, validated
from ..entries import Answered, Called, Entry, Said, as_arguments
from ..spelled import with_spelled_calls

_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_Role = Literal[
    "", "system", "developer", "user", "human", "assistant", "gpt", "ai", "tool", "function", "observation", "exit"
]


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


class _Action(BaseModel):
    command: str
    tool_call_id: str | None = None


class _Extra(BaseModel):
    actions: list[_Action] = []
    raw_output: str | None = None
    returncode: int | None = None


class _Block(BaseModel):
    type: str = "text"
    text: str | None = None
    id: str | None = None
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    content: Words = ""
    is_error: bool | None = None


class LoggedMessage(BaseModel):
    """With a `type` and no role, an item of the Responses API."""

    role: _Role = Field("", validation_alias=AliasChoices("role", "from"))
    content: str | list[_Block | str] | None = Field(None, validation_alias=AliasChoices("content", "value", "text"))
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    call_id: str | None = Field(None, validation_alias=AliasChoices("tool_call_id", "call_id"))
    extra: _Extra | None = None
    type: str | None = None
    name: str | None = None
    arguments: Any = Field(None, validation_alias=AliasChoices("arguments", "input", "action"))
    output: Words = ""


class _Chat(BaseModel):
    messages: list[LoggedMessage]


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())


def messages_in(value: Any) -> list[Any] | None:
    if not isinstance(value, dict):
        return value if isinstance(value, list) and value and is_message(value[0]) else None
    if isinstance(request := value.get("responses_create_params", value), dict) and "input" in request:
        asked, response = request["input"], value.get("response", value)
        if isinstance(response, dict) and isinstance(response.get("output"), list):
            return [*(asked if isinstance(asked, list) else [{"role": "user", "content": asked}]), *response["output"]]
    lists = (value.get(key) for key in ("messages", "conversations", "trajectory", "history", "input"))
    return next((found for found in lists if isinstance(found, list) and messages_in(found)), None)


def read(value: Any) -> Iterator[Entry]:
    listed = messages_in(value) or []
    # mini-swe-agent keeps a whole response, with its items, as one message.
    items = [item for m in listed for item in (m["output"] if _is_response(m) else [m])]
    messages = validated(_Chat, {"messages": items}).messages
    return with_spelled_calls(entry for message in messages for entry in entries_of(message))


def _is_response(message: Any) -> bool:
    return isinstance(message, dict) and message.get("object") == "response" and isinstance(message.get("output"), list)


def entries_of(
    message: LoggedMessage, folder: str = "", details: Mapping[str, Any] | None = None, claude: bool = False
) -> Iterator[Entry]:
    content = message.content if isinstance(message.content, list) else [message.content or ""]
    blocks = [_Block(text=block) if isinstance(block, str) else block for block in content]
    text, extra = "\n".join(block.text for block in blocks if block.text is not None), message.extra or _Extra()
    kind = message.type or ""
    if extra.raw_output is not None:
        yield Answered(message.call_id, extra.raw_output, extra.returncode, framing="none")
    elif kind.endswith("_call"):
        tool = message.name or kind.removesuffix("_call")
        yield Called(message.call_id, tool, as_arguments(message.arguments), folder)
    elif kind.endswith("_call_output") or message.role in ("tool", "function", "observation"):
        yield Answered(message.call_id, text or message.output)
    elif message.role in ("system", "developer"):
        yield Said("system", text)
    elif message.role in ("user", "human"):
        for block in (block for block in blocks if block.type == "tool_result"):
            code = 1 if block.is_error else 0 if claude else None
            yield Answered(block.tool_use_id, block.content, code, "", details or {}, "claude" if claude else "unknown")
        if text:
            yield Said("user", _REMINDER.sub("", text))
    elif message.role in ("assistant", "gpt", "ai"):
        yield Said("agent", text)
        calls = message.tool_calls or ([_ToolCall(function=message.function_call)] if message.function_call else [])
        yield from (Called(call.id, call.function.name, as_arguments(call.function.arguments)) for call in calls)
        yield from (Called(b.id, b.name, as_arguments(b.input), folder) for b in blocks if b.type == "tool_use")
        yield from (Called(a.tool_call_id, "bash", {"command": a.command}) for a in extra.actions if not calls)
