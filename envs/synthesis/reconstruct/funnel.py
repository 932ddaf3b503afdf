"""How many logs survived each step, and why the rest did not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...storage import atomically, stamped, write_record
from .dropped import NO_ANSWER
from .ledger import Outcome

OUTCOMES = "logs.jsonl"
_NAMED = 50


@dataclass(frozen=True)
class Funnel:
    survived: dict[str, int]
    lost: dict[str, Counter[str]]
    """At each step, by reason."""
    tasks: Counter[str] = field(default_factory=Counter)
    """By mode."""
    unreadable: list[str] = field(default_factory=list)
    """The first few, each with its reason."""
    fruitless: list[str] = field(default_factory=list)
    """The same for those that were replayed, and gave nothing."""


def count(outcomes: Iterable[Outcome], steps: Sequence[str], folder: Path) -> Funnel:
    """Also writes the funnel, and what became of each log."""
    funnel = Funnel(dict.fromkeys(steps, 0), {step: Counter() for step in steps})
    with atomically(folder / OUTCOMES) as draft, draft.open("w", encoding="utf-8") as file:
        for outcome in outcomes:
            file.write(stamped(asdict(outcome)))
            passed = steps.index(outcome.reached) + 1
            for step in steps[:passed]:
                funnel.survived[step] += 1
            for step in steps[passed : passed + 1]:
                funnel.lost[step][outcome.reason or NO_ANSWER] += 1
            funnel.tasks.update(task.rpartition("-")[2] for task in outcome.tasks)
            if outcome.reached in ("found", "read") and len(funnel.unreadable) < _NAMED:
                funnel.unreadable.append(f"{outcome.source}: {outcome.detail}")
            elif outcome.reason and len(funnel.fruitless) < _NAMED:
                funnel.fruitless.append(": ".join(filter(None, (outcome.name, outcome.reason, outcome.detail))))
    write_record(folder / "funnel.json", {"survived": funnel.survived, "lost": funnel.lost, "tasks": funnel.tasks})
    return funnel
