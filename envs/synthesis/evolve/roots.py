"""Which tasks to evolve: those that are hard and sound, in equal numbers from each domain."""

from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ....configs.growth import EvolveConfig
from ...concurrency import together
from ...logs.content import Unusable
from ...logs.read_atif import read_atif
from ...logs.rows import Row
from ...tasks.task import Task


@dataclass
class Measured:
    """A model's attempts at one task."""

    attempts: int = 0
    passes: int = 0
    turns: int = 0
    passing: Sequence[str] = ()
    """The commands of the shortest pass."""

    def why_too_easy(self, config: EvolveConfig) -> str:
        if not self.attempts:
            return "it has no measured attempt"
        if self.passes > config.root_pass_rate * self.attempts:
            return "its pass rate is above evolve.root_pass_rate"
        return "it takes fewer turns than evolve.root_turns" if self.turns < config.root_turns * self.attempts else ""


def measure(rows: Iterable[Row]) -> dict[str, Measured]:
    """By task, from the ATIF trajectories of graded attempts that had no wrappers."""
    found: dict[str, Measured] = defaultdict(Measured)
    for row in rows:
        with suppress(Unusable):
            attempt = read_atif(row.content()).trajectory
            name, verdict = (row.trial.task, row.trial.verdict) if row.trial else (attempt.task, attempt.verdict)
            if verdict.outcome != "error" and not attempt.wrappers:
                own = found[name]
                own.attempts, own.turns = own.attempts + 1, own.turns + len(attempt.turns)
                own.passes += verdict.success
                if verdict.success and (not own.passing or len(attempt.commands) < len(own.passing)):
                    own.passing = attempt.commands
    return dict(found)


def balanced(names: Iterable[str], domains: Mapping[str, str]) -> list[str]:
    """One of each domain, then a second of each, and so on. Within a domain the order stays."""
    seen, ranks = Counter[str](), dict[str, int]()
    for name in names:
        seen[domains[name]] += 1
        ranks[name] = seen[domains[name]]
    return sorted(ranks, key=ranks.__getitem__)


async def select(
    tasks: Sequence[Task], domains: Mapping[str, str], count: int, why_unfit: Callable[[Task], Awaitable[str]]
) -> tuple[list[Task], dict[str, str]]:
    """The first fit tasks of each domain, and why others were passed over. No more than need be are examined."""
    waiting: dict[str, deque[Task]] = defaultdict(deque)
    for task in tasks:
        waiting[domains[task.name]].append(task)
    chosen, reasons = list[Task](), dict[str, str]()

    async def examine(task: Task) -> None:
        reasons[task.name] = await why_unfit(task)

    while len(chosen) < count and any(waiting.values()):
        taken, batch = Counter(domains[task.name] for task in chosen), list[Task]()
        while len(chosen) + len(batch) < count and (left := [domain for domain in waiting if waiting[domain]]):
            batch.append(waiting[domain := min(left, key=taken.__getitem__)].popleft())
            taken[domain] += 1
        await together(map(examine, batch))
        chosen += [task for task in batch if not reasons[task.name]]
    return chosen, {name: reason for name, reason in reasons.items() if reason}
