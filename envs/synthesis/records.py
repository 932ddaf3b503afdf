"""The rows in which a run records how its pool grew."""

from dataclasses import dataclass
from typing import Any

from ...configs.growth import Direction
from ...configs.redaction import Redacted
from ..storage import Record


@dataclass(frozen=True)
class Try:
    direction: Direction
    failure: Redacted = ""


class EvolutionRecord(Record):
    """A row of births.jsonl. `obstacle` says why there is no child, if no direction was at fault."""

    parent: str
    child: str | None
    tries: tuple[Try, ...]
    obstacle: Redacted


class RiggingRecord(Record):
    """A row of rigging.jsonl. `before` and `after` are the task's pass rates without and with its wrappers."""

    name: str
    decision: str
    reason: Redacted = ""
    diagnosis: list[str] = []
    wrappers: list[str]
    before: float | None
    after: float | None
    rollouts: int
    trials: list[dict[str, Any]] = []
