"""A rough estimate of what an author's work will cost, from the size of what it must read."""

from collections.abc import Iterable
from dataclasses import dataclass

from .files import OVERVIEW_CHARS

_REQUESTS = 16  # for one task: to plan, to write, to judge and to solve
_TOKENS_BESIDE_FILES = 5000  # the brief, the schema, the latest results and the reply


@dataclass(frozen=True)
class Estimate:
    tasks: int
    requests: int
    tokens: int

    def describe(self, budget: int | None) -> str:
        text = f"up to {self.tasks:,} tasks, for roughly {self.requests:,} requests and {self.tokens:,} tokens"
        return text + (f"; author.token_budget stops the work at {budget:,}" if budget and budget < self.tokens else "")


def estimate(sizes: Iterable[tuple[int, int]]) -> Estimate:
    """For each source, the characters of its files and how many tasks are to be made from it."""
    tasks = tokens = 0
    for characters, count in sizes:
        tasks += count
        tokens += count * _REQUESTS * (min(characters, OVERVIEW_CHARS) // 4 + _TOKENS_BESIDE_FILES)
    return Estimate(tasks, tasks * _REQUESTS, tokens)
