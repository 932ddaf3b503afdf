"""OpenHands' events, in their old flat form, their later one, and that of its SDK."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from ..content import Words, validated
from ..entries import Answered, Called, Entry, Said
from ..spelled import from_python

_EDITOR = "str_replace_editor"


class _Metadata(BaseModel):
    exit_code: int | None = None
    working_dir: str | None = None


class _Result(BaseModel):
    text: Words = Field(default="", validation_alias=AliasChoices("output", "content"))
    exit_code: int | None = None
    metadata: _Metadata | None = None
    formatted_output_and_error: str | None = None
    failed: Any = Field(default=None, validation_alias=AliasChoices("is_error", "error"))


class _Event(BaseModel):
    id: int | str | None = None
    source: str | None = None
    action: str | None = None
    args: dict[str, Any] | None = None
    observation: str | None = None
    cause: int | str | None = None
    content: Words = ""
    extras: dict[str, Any] | None = None


class _SdkEvent(BaseModel):
    kind: str
    id: str | None = None
    source: str = ""
    llm_message: _Result = _Result()
    thought: Words = ""
    tool_name: str = ""
    action: dict[str, Any] | None = None
    action_id: str | None = None
    observation: _Result = _Result()


def is_event(value: dict[str, Any]) -> bool:
    return "role" not in value and any(isinstance(value.get(key), str) for key in ("action", "observation"))


def is_sdk_event(value: dict[str, Any]) -> bool:
    return str(value.get("kind")).endswith(("Event", "Observation", "Condensation", "CondensationRequest"))


def read(events: list[Any]) -> Iterator[Entry]:
    acted = False
    for given in events:
        event = validated(_Event, given)
        id, arguments = _id(event.id), given if event.args is None else event.args
        if event.action == "message":
            user = event.source == "user" or (event.source is None and not acted)
            yield Said("user" if user else "agent", str(arguments.get("content") or ""))
        elif event.action in ("run", "run_ipython", "read", "write", "edit", "finish"):
            acted = True
            yield Said("agent", str(arguments.get("thought") or ""))
            yield _called(id, event.action, arguments)
        elif event.observation in ("run", "run_ipython", "read", "write", "edit", "error"):
            result = validated(_Result, given if event.extras is None else event.extras)
            text = result.formatted_output_and_error or event.content
            yield _answered(_id(event.cause), text, result, event.observation == "error")


def read_sdk(events: list[Any]) -> Iterator[Entry]:
    for event in (validated(_SdkEvent, given) for given in events):
        if event.kind == "MessageEvent":
            yield Said("user" if event.source == "user" else "agent", event.llm_message.text)
        elif event.kind == "ActionEvent" and event.action is not None:
            yield from (Said("agent", event.thought), Called(event.id, event.tool_name, event.action))
        elif event.action_id:
            failed = bool(event.observation.failed) or event.kind != "ObservationEvent"
            yield _answered(event.action_id, event.observation.text, event.observation, failed)


def _id(given: int | str | None) -> str | None:
    return None if given is None else str(given)


def _called(id: str | None, action: str, arguments: dict[str, Any]) -> Called:
    if code := arguments.get("translated_ipython_code") or (action == "run_ipython" and arguments.get("code")):
        return from_python(id, str(code))
    if action == "read":
        start, end = arguments.get("start"), arguments.get("end")
        window = [start + 1, end] if isinstance(start, int) and (start, end) != (0, -1) else None
        view = {"command": "view", "view_range": arguments.get("view_range") or window}
        return Called(id, _EDITOR, arguments | view)
    return Called(id, {"run": "bash", "edit": _EDITOR}.get(action, action), arguments)


def _answered(id: str | None, text: str, result: _Result, failed: bool) -> Answered:
    metadata = result.metadata or _Metadata()
    code = metadata.exit_code if result.exit_code is None else result.exit_code
    return Answered(id, text, code or 1 if failed else code, metadata.working_dir or "")
