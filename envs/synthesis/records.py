"""The rows in which a run records how its pool grew."""

from dataclasses import dataclass
from typing import Any

from ...configs.growth import Direction
from ...configs.redaction import Redacted
from ..storage import Record

BIRTHS = ".births"
"""Where the folder of `tasks evolve` has its records."""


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
    requests: int = 0
    tokens: int = 0
    """What the author's replies cost, over all the tries."""
    summary: Redacted = ""
    difference: Redacted = ""
    """A unified diff from the parent, which is cut if it is long."""
    solver_attempts: int = 0
    solver_turns: int = 0
    """How many attempts the author needed to solve the child blind, and the turns of the one that passed."""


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
