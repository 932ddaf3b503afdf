"""The lineage scheduler. Each lineage has a cursor, which moves on when its task is mastered, and never back."""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.random import RandomState

from ...configs.growth import PoolConfig
from ..seeds import derive_seed
from .scheduler import Entry, Weights, spread


@dataclass(slots=True)
class Cursor:
    family: str
    tasks: list[tuple[int, str]] = field(default_factory=list)
    """(generation, name), in order."""
    mastered: tuple[int, str] = (-1, "")
    """The last task that it moved past."""
    passes: int = 0
    attempts: int = 0
    blocks: int = 0

    @property
    def at(self) -> int:
        return bisect_right(self.tasks, self.mastered)

    @property
    def task(self) -> tuple[int, str] | None:
        """None when the lineage is exhausted."""
        return self.tasks[at] if (at := self.at) < len(self.tasks) else None


class Lineages:
    def __init__(self, config: PoolConfig, active: int, seed: int) -> None:
        self._config, self._size, self._seed = config, active, seed
        self.families: dict[str, None] = {}
        self.cursors: dict[str, Cursor] = {}
        self.active: dict[str, Cursor] = {}
        self.behind: list[tuple[str, str]] = []  # (family, name) of the tasks that a cursor has moved past
        self._waiting: deque[str] = deque()

    def add(self, entries: Sequence[Entry]) -> None:
        new = []
        for entry in entries:
            cursor = self.cursors.get(entry.lineage)
            if cursor is None:
                cursor = self.cursors[entry.lineage] = Cursor(entry.family)
                self.families[entry.family] = None
                new.append(entry.lineage)
            elif cursor.task is None and (entry.generation, entry.name) > cursor.mastered:
                self._waiting.appendleft(entry.lineage)
            insort(cursor.tasks, (entry.generation, entry.name))
        self._waiting += sorted(new, key=lambda lineage: derive_seed(self._seed, lineage))

    def draw(self, count: int, rng: RandomState, weights: Weights) -> list[str]:
        """From the active lineages. If they have nothing to give, from any, and from the last task of an ended one."""
        while self._waiting and len(self.active) < self._size:
            self.active[self._waiting[0]] = self.cursors[self._waiting[0]]
            self._waiting.popleft()

        def weight(family: str) -> float:
            return weights.get(family, 0) if weights else 1

        cursors = [cursor for cursor in self.active.values() if weight(cursor.family)]
        cursors = cursors or [cursor for cursor in self.cursors.values() if weight(cursor.family)]
        chosen = [cursors[index] for index in spread([weight(cursor.family) for cursor in cursors], count, rng)]
        names = [(cursor.task or cursor.tasks[-1])[1] for cursor in chosen]
        reviews = int(count * self._config.review_share + rng.random_sample()) if self.behind else 0
        for place in rng.permutation(count)[:reviews]:
            family, name = self.behind[rng.randint(len(self.behind))]
            names[place] = name if weight(family) else names[place]
        return names

    def record(self, entry: Entry, passed: bool, eased: bool) -> bool:
        """Decides on disjoint blocks: a sliding window would test again and again, until luck moved the cursor."""
        config, cursor = self._config, self.cursors[entry.lineage]
        if not self.is_due(entry):
            return False
        cursor.passes, cursor.attempts = cursor.passes + passed, cursor.attempts + 1
        if cursor.attempts < config.block:
            return False
        rate, cursor.passes, cursor.attempts = cursor.passes / cursor.attempts, 0, 0
        cursor.blocks += 1
        if rate > config.advance_above:
            if eased:
                return True
            cursor.mastered, cursor.blocks = (entry.generation, entry.name), 0
            self.behind.append((cursor.family, entry.name))
            if cursor.task is None and self.active.pop(entry.lineage, None) is None:
                self._waiting.remove(entry.lineage)
        elif (not rate or cursor.blocks >= config.patience) and entry.lineage in self.active:
            del self.active[entry.lineage]
            cursor.blocks = 0
            self._waiting.append(entry.lineage)  # or else the hopeless would come to fill the active set
        return False

    def is_due(self, entry: Entry) -> bool:
        return self.cursors[entry.lineage].task == (entry.generation, entry.name)

    def forget(self, entry: Entry) -> None:
        if self.is_due(entry):
            cursor = self.cursors[entry.lineage]
            cursor.passes = cursor.attempts = cursor.blocks = 0

    def state(self) -> dict[str, Any]:
        moved = {name: (*c.mastered, c.passes, c.attempts, c.blocks) for name, c in self.cursors.items()}
        cursors = {name: row for name, row in moved.items() if row != (-1, "", 0, 0, 0)}
        behind = [name for _, name in self.behind]
        return {"cursors": cursors, "active": list(self.active), "waiting": list(self._waiting), "behind": behind}

    def restore(self, state: dict[str, Any]) -> None:
        """Lineages may have come or gone since."""
        for name, (generation, task, *counts) in state["cursors"].items():
            if cursor := self.cursors.get(name):
                cursor.mastered, (cursor.passes, cursor.attempts, cursor.blocks) = (generation, task), counts
        live = {name: cursor for name, cursor in self.cursors.items() if cursor.task}
        self.active = {name: live[name] for name in state["active"] if name in live}
        queued = dict.fromkeys([*state["waiting"], *self._waiting])
        self._waiting = deque(name for name in queued if name in live and name not in self.active)
        families = {name: cursor.family for cursor in self.cursors.values() for _, name in cursor.tasks[: cursor.at]}
        self.behind = [(families[name], name) for name in state["behind"] if name in families]
