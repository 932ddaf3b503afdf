"""A Claude Code session: one event a line."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from ..content import validated
from ..entries import Entry, Said, Started
from .chat import LoggedMessage, entries_of

_BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation")


class _Line(BaseModel):
    uuid: str | None = None
    cwd: str = ""
    message: LoggedMessage
    toolUseResult: Any = None
    isSidechain: bool = False
    isMeta: bool = False
    isCompactSummary: bool = False


def is_event(value: dict[str, Any]) -> bool:
    marked = not value.keys().isdisjoint(("uuid", "parentUuid", "sessionId"))
    return "type" in value and (marked or value["type"] in _BOOKKEEPING)


def starts_anew(event: dict[str, Any], last: dict[str, Any]) -> bool:
    """Whether sessions were joined into one file here. One that is resumed goes on from a parent."""
    first = event["type"] == "user" and not event.get("parentUuid") and not event.get("isSidechain")
    return first and event.get("sessionId") != last.get("sessionId", event.get("sessionId"))


def read(events: list[Any]) -> Iterator[Entry]:
    seen = set()
    for event in events:
        if event["type"] not in ("user", "assistant") or (line := validated(_Line, event)).uuid in seen:
            continue
        seen |= {line.uuid} - {None}
        yield Started(line.cwd)
        details = line.toolUseResult if isinstance(line.toolUseResult, dict) else {}
        for entry in entries_of(line.message, line.cwd, details, claude=True):
            injected = line.isSidechain or line.isMeta or line.isCompactSummary
            if not (isinstance(entry, Said) and entry.role == "user" and injected):
                yield entry
