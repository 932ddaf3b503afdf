"""A pool whose tasks go through the gate when they are first drawn."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Protocol, Self

from ...configs.errors import UserError
from ...configs.growth import PoolConfig
from ..gate.gate import ValidationResult
from ..seeds import derive_seed
from ..tasks.task import Task
from .pool import Mix, Pool
from .scheduler import Weights

Admit = Callable[[Sequence[Task]], list[ValidationResult]]


class Gate(Protocol):
    def admit(self, tasks: Sequence[Task]) -> list[ValidationResult]: ...

    def look_ahead(self, draw: Callable[[Admit], object]) -> None:
        """Runs `draw` in the background, so that the verdicts that it asks for are ready when they are needed."""


class GatedPool(Pool):
    def __init__(self, tasks: Sequence[Task], gate: Gate, config: PoolConfig, mix: Mix, seed: int) -> None:
        super().__init__(tasks, {}, config, mix, seed)
        self._gate = gate

    def choose(self, count: int, seed: int, weights: Weights = None) -> list[str]:
        """The names of the next `count` tasks. One that the gate rejects leaves the pool, and another is drawn."""
        trial = self._copy()  # so that a signal during the wait leaves the pool as it was
        names = trial._choose_admitted(count, seed, weights, self._gate.admit)
        vars(self).update(vars(trial))
        return names

    def look_ahead(self, count: int, seed: int, weights: Weights = None) -> None:
        """Has the gate start on the tasks that `choose` would give now. It changes no draw."""
        if any(not e.grown and e.name not in self._versions for e in self.entries.values()):
            trial = self._copy()
            self._gate.look_ahead(lambda admit: trial._choose_admitted(count, seed, weights, admit))

    def admitted(self, names: Sequence[str], most: int | None = None) -> list[str]:
        """The first of these that the gate admits, for tasks that are not drawn. No more than need be are gated."""
        found: list[str] = []
        while names and (wanted := len(names) if most is None else most - len(found)):
            asked, names = names[:wanted], names[wanted:]
            self._pass_through(asked, self._gate.admit)
            found += [name for name in asked if name in self.entries]
        return found

    def _choose_admitted(self, count: int, seed: int, weights: Weights, admit: Admit) -> list[str]:
        names: list[str] = []
        while len(names) < count:
            if not self.entries:
                raise UserError("tasks.path: the gate has rejected every training task; gate.json gives the reasons")
            drawn = super().choose(count - len(names), seed, weights)
            self._pass_through(drawn, admit)
            names += [name for name in drawn if name in self.entries]
            seed = derive_seed(seed, "replacement")
            weights = weights if weights and any(map(weights.get, self._families)) else None
        return names

    def _pass_through(self, names: Iterable[str], admit: Admit) -> None:
        """A task that the run made was gated then."""
        tasks = [self.task(name) for name in names if name in self.entries and not self.entries[name].grown]
        for task, admission in zip(tasks, admit(tasks), strict=True):
            self._versions[task.name] = self._tasks[task.name].key
            self.entries[task.name] = self.entries[task.name]._replace(checks=admission.checks)
            if admission.fit_unwrapped:
                self.unwrap(task.name)
            elif not admission.ok:
                self._rejected.add(task.name)
        if any(task.name in self._rejected for task in tasks):
            states = {source: scheduler.state() for source, scheduler in self._schedulers.items()}
            self._index(self.entries.values())
            for source, scheduler in self._schedulers.items():
                if source in states:
                    scheduler.restore(states[source])

    def _copy(self) -> Self:
        """One whose draws and admissions leave this one alone."""
        twin = copy(self)
        twin._schedulers = pickle.loads(pickle.dumps(self._schedulers))  # many times faster than deepcopy
        for name in ("entries", "_tasks", "_versions", "_rejected", "_unwrapped", "_latest"):
            setattr(twin, name, copy(getattr(self, name)))
        return twin
