"""A Codex CLI session: one event a line."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from ..content import validated
from ..entries import Entry, Said, Started
from .chat import LoggedMessage, entries_of


class _Line(BaseModel):
    type: str
    payload: dict[str, Any]


def is_event(value: dict[str, Any]) -> bool:
    return "type" in value and "payload" in value


def starts_anew(event: dict[str, Any], last: dict[str, Any]) -> bool:
    return event["type"] == "session_meta" != last["type"]


def read(events: list[Any]) -> Iterator[Entry]:
    lines, folder = [validated(_Line, event) for event in events], ""
    # Items with the user's role are injected context too, so they count only in a log that has nothing else.
    announced = any(line.payload.get("type") == "user_message" for line in lines)
    for line in lines:
        if line.type in ("session_meta", "turn_context"):
            yield Started(folder := str(line.payload.get("cwd") or folder))
        elif line.payload.get("type") == "user_message":
            yield Said("user", str(line.payload.get("message") or ""))
        elif line.type == "response_item" and not (announced and line.payload.get("role") == "user"):
            yield from entries_of(validated(LoggedMessage, line.payload), folder)
