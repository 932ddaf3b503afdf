"""A Gemini CLI session: one record a line, or in earlier versions one document with `messages`."""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from ..content import Words, validated
from ..entries import Answered, Called, Entry, Said, Started

_KINDS = ("user", "gemini", "info", "warning", "error")
_PATHS = ("file_path", "absolute_path", "dir_path", "path")
_ATTACHED = "\n--- Content from referenced files ---"
_WRAPPED = re.compile(r"\A<untrusted_context>\n(.*)\n</untrusted_context>\Z", re.DOTALL)


class _ToolCall(BaseModel):
    id: str
    name: str
    args: dict[str, Any] = {}
    status: str = "success"
    result: list[dict[str, Any]] | None = None
    resultDisplay: Any = None


class _Message(BaseModel):
    type: str
    content: Words = ""
    toolCalls: list[_ToolCall] = []


def is_log(value: dict[str, Any]) -> bool:
    return "projectHash" in value and isinstance(value.get("messages"), list)


def is_event(value: dict[str, Any]) -> bool:
    said = value.get("type") in _KINDS and "id" in value and "content" in value
    return said or not value.keys().isdisjoint(("projectHash", "$set", "$rewindTo"))


def starts_anew(event: dict[str, Any], last: dict[str, Any]) -> bool:
    return "projectHash" in event


def read(events: list[Any]) -> Iterator[Entry]:
    """A message is written again whenever it grows, so the last record with its id counts."""
    messages: dict[str, _Message] = {}
    for event in events:
        if not isinstance(event, dict):
            continue
        if "$rewindTo" in event and (first := str(event["$rewindTo"])) in messages:
            messages = dict(list(messages.items())[: list(messages).index(first)])
        elif "type" in event:
            messages[str(event.get("id"))] = validated(_Message, event)
    calls = (call for message in messages.values() for call in message.toolCalls)
    yield from _project(calls, next((event.get("projectHash") for event in events if isinstance(event, dict)), None))
    for message in messages.values():
        if message.type == "user":
            yield Said("user", message.content.partition(_ATTACHED)[0])
        elif message.type == "gemini":
            yield Said("agent", message.content)
            yield from (entry for call in message.toolCalls for entry in _entries(call))


def _project(calls: Iterable[_ToolCall], hashed: object) -> Iterator[Started]:
    """The log names the project's folder only by the hash of its path."""
    paths = {PurePosixPath(str(call.args.get(key))) for call in calls for key in _PATHS}
    folders = {str(folder) for path in paths for folder in (path, *path.parents)}
    return (Started(folder) for folder in folders if sha256(folder.encode(errors="replace")).hexdigest() == hashed)


def _entries(call: _ToolCall) -> Iterator[Entry]:
    shown = call.resultDisplay if isinstance(call.resultDisplay, dict) else {}
    given, whole = f"/{call.args.get('file_path')}", str(shown.get("filePath"))
    if whole.endswith(given):
        yield Started(whole.removesuffix(given))
    several = call.args.get("allow_multiple") or call.args.get("expected_replacements", 1) != 1
    folder = {"directory": call.args["dir_path"]} if "dir_path" in call.args else {}
    if call.name == "run_shell_command" and call.status == "cancelled":
        return
    yield Called(call.id, call.name, {**call.args, **folder, "replace_all": bool(several)}, ".")
    answers = (part["functionResponse"] for part in call.result or () if isinstance(part.get("functionResponse"), dict))
    response: Any = next((each["response"] for each in answers if isinstance(each.get("response"), dict)), {})
    text = _WRAPPED.sub(r"\1", str(response.get("output", response.get("error", ""))))
    if call.status != "success" or "error" in response:
        yield Answered(call.id, text, 1)
    elif "output" in response and not re.match(r"<tool_output_masked>|Binary content of type|Cannot display", text):
        details = {"originalFile": shown.get("originalContent"), "unnumbered": call.name == "read_file"}
        details |= {"type": "create"} if text.startswith("Successfully created") else {}
        yield Answered(call.id, text, details=details, framing="none" if call.name == "read_file" else "unknown")
