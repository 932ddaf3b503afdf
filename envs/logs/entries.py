"""What every agent's log comes down to: things said, calls and their answers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

FINAL_DIFF = "final_diff"
"""Stands for a tool, whose output is the patch that a harness recorded at the end."""


@dataclass(frozen=True)
class Said:
    role: Literal["system", "user", "agent"]
    text: str


@dataclass(frozen=True)
class Called:
    id: str | None
    tool: str
    arguments: Mapping[str, Any]
    folder: str = ""


@dataclass(frozen=True)
class Answered:
    """With no id, it answers the first call of the last reply that has no answer yet."""

    id: str | None
    text: str
    exit_code: int | None = None
    folder: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    framing: Literal["unknown", "termrise", "claude", "none"] = "unknown"


@dataclass(frozen=True)
class Started:
    folder: str


Entry = Said | Called | Answered | Started


def as_arguments(given: Any) -> Mapping[str, Any]:
    """An object, or its JSON. Other text is the tool's free-form `input`."""
    if isinstance(given, str):
        with suppress(ValueError):
            if isinstance(parsed := json.loads(given, strict=False), dict):
                return parsed
        return {"input": given}
    return given if isinstance(given, dict) else {}
