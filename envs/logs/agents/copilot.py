"""A GitHub Copilot CLI session: one event a line, or in earlier versions one document with a `timeline`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from ..content import Words, validated
from ..entries import Answered, Called, Entry, Said, Started, as_arguments

_EDITOR = {"view": "view", "create": "create", "edit": "str_replace", "str_replace": "str_replace", "insert": "insert"}
_ROLES = {"user.message": "user", "user": "user", "assistant.message": "agent", "copilot": "agent"}
_VIEWED = re.compile(r"\s*diff --git .*?\n@@ -\d+(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@\n(.*)", re.DOTALL)


class _Result(BaseModel):
    type: str = "success"
    content: Words = Field("", validation_alias=AliasChoices("content", "log"))
    detailedContent: Words = ""


class _Data(BaseModel):
    content: Words = Field("", validation_alias=AliasChoices("content", "text"))
    context: Any = None
    call: str | None = Field(None, validation_alias=AliasChoices("toolCallId", "callId"))
    tool: str = Field("", validation_alias=AliasChoices("toolName", "name"))
    arguments: Any = None
    success: bool = True
    result: _Result | None = None
    parentToolCallId: str | None = None


def is_log(value: dict[str, Any]) -> bool:
    return isinstance(value.get("timeline"), list) and "sessionId" in value


def is_event(value: dict[str, Any]) -> bool:
    return isinstance(value.get("data"), dict) and "." in str(value.get("type"))


def starts_anew(event: dict[str, Any], last: dict[str, Any]) -> bool:
    return event["type"] == "session.start"


def read(events: list[Any]) -> Iterator[Entry]:
    begun: dict[str | None, _Data] = {}
    for event in (event for event in events if isinstance(event, dict)):
        kind = str(event.get("type"))
        if kind not in _ROLES and not kind.startswith(("tool.execution_", "tool_call_", "session.start")):
            continue
        data = validated(_Data, event.get("data", event))
        if isinstance(data.context, dict):
            yield Started(str(data.context.get("cwd") or ""))
        elif kind in _ROLES and not data.parentToolCallId:
            yield Said("user" if _ROLES[kind] == "user" else "agent", data.content)
        elif kind == "tool.execution_start":
            begun[data.call] = data
        elif kind in ("tool.execution_complete", "tool_call_completed"):
            yield from _entries(begun.pop(data.call, data), data)
    yield from (Called(data.call, *_as_editor(data)) for data in begun.values())


def _as_editor(call: _Data) -> tuple[str, Mapping[str, Any]]:
    arguments = as_arguments(call.arguments)
    if call.tool in _EDITOR:
        return "str_replace_editor", {**arguments, "command": _EDITOR[call.tool]}
    return call.tool, arguments


def _entries(call: _Data, end: _Data) -> Iterator[Entry]:
    (tool, arguments), result = _as_editor(call), end.result or _Result(content="")
    text = result.content
    if tool == "str_replace_editor" and arguments.get("command") == "view":
        # What the user sees is a diff with no changes. Unlike the model's text, it is the same in every version.
        if viewed := _VIEWED.fullmatch(result.detailedContent or text):
            rows = [row[1:] for row in viewed[2].removesuffix("\n").split("\n")]
            if "\n--- a/dev/null\n" in viewed[0][: viewed.start(1)]:
                tool, text = "list_directory", "\n".join(rows)
            else:
                text = "\n".join(f"{number}\t{row}" for number, row in enumerate(rows, int(viewed[1])))
        else:
            text = re.sub(r"(?m)^(\d+)\.(?: |$)", "\\1\t", text)
    yield Called(end.call, tool, arguments)
    yield Answered(end.call, text, None if end.success and result.type == "success" else 1)
