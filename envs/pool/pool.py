"""The training tasks, their outcomes, and the schedulers that draw from them."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from numpy.random import RandomState

from ...configs.errors import UserError
from ...configs.growth import PoolConfig
from ..dedup.text import squeezed
from ..storage import read_record, stamped, write_text
from ..tasks.read import read_task
from ..tasks.rejection import marker
from ..tasks.task import Task
from ..trajectory import Outcome
from ..wrappers.stack import is_eased
from .lineage import Lineages
from .scheduler import Entry, Scheduler, Weights, spread
from .uniform import Uniform

_RECENT = 24


@dataclass(frozen=True)
class Mix:
    """Without weights, all sources count as one."""

    weights: Sequence[float] = ()
    source_of: Mapping[str, int] = field(default_factory=dict)


class Pool:
    """All of its tasks count as admitted. A run has a GatedPool."""

    def __init__(
        self,
        tasks: Sequence[Task],
        checks: Mapping[str, int],
        config: PoolConfig | None = None,
        mix: Mix | None = None,
        seed: int = 0,
    ) -> None:
        self._config, self._seed, mix = config or PoolConfig(), seed, mix or Mix()
        self._weights = mix.weights or (1.0,)
        self.given = tasks
        """The tasks that it began with."""
        self._tasks = {task.name: task for task in tasks}
        self._by_instruction = {squeezed(task.instruction): task.name for task in tasks}
        self._outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._latest: dict[str, str] = {}  # by task, a 1 or 0 for each attempt of its last block
        self._recent: dict[str, list[bool]] = defaultdict(list)  # by family
        self._unwrapped: set[str] = set()
        self._promising: dict[str, None] = {}
        self.barren: set[str] = set()
        """The tasks that evolution has failed on."""
        self._versions: dict[str, str] = {}  # the key of each task that has been gated
        self._rejected: set[str] = set()
        self.mended: set[str] = set()
        """The tasks whose stored rejection no longer holds."""
        self._index(_entry(t, checks.get(t.name, 0), mix.source_of[t.name] if mix.weights else 0) for t in tasks)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def families(self) -> list[str]:
        return list(self._families)

    @property
    def checks_by_family(self) -> dict[str, list[int]]:
        """A task that is yet to be gated has 0."""
        checks: dict[str, list[int]] = {family: [] for family in self._families}
        for entry in self.entries.values():
            checks[entry.family].append(entry.checks)
        return checks

    def draw(self, count: int, seed: int, weights: Weights = None) -> list[Task]:
        return [self.task(name) for name in self.choose(count, seed, weights)]

    def look_ahead(self, count: int, seed: int, weights: Weights = None) -> None:
        """Says what the next `choose` is likely to be asked. It changes no draw."""

    def admitted(self, names: Sequence[str], most: int | None = None) -> list[str]:
        """The first of these that may be trained on, for tasks that are not drawn."""
        return [name for name in names if name in self.entries][:most]

    def choose(self, count: int, seed: int, weights: Weights = None) -> list[str]:
        """The names of the next `count` tasks. Each source has its share, and its own scheduler."""
        rng = RandomState([seed])
        able = [n for n, own in self._schedulers.items() if not weights or any(map(weights.get, own.families))]
        if not able:
            raise ValueError("every family has weight 0")
        if len(able) == 1:
            return self._schedulers[able[0]].draw(count, rng, weights)
        sources = [able[index] for index in spread([self._weights[source] for source in able], count, rng)]
        drawn = {source: iter(self._schedulers[source].draw(sources.count(source), rng, weights)) for source in able}
        return [next(drawn[source]) for source in sources]

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            entry = self.entries[name]
            try:
                task = read_task(Path(entry.path))
            except UserError as error:
                raise UserError(f"the pool's task {name} is damaged; put it back as it was. {error}") from error
            self._tasks[name] = replace(task, name=name, family=entry.family, own_lineage=entry.lineage)
        return self._tasks[name].bare if name in self._unwrapped else self._tasks[name]

    def find(self, name: str, instruction: str) -> Task | None:
        """The task that a trajectory from elsewhere is of."""
        found = name if name in self.entries else self._by_instruction.get(squeezed(instruction))
        return self.task(found) if found and found in self.entries else None

    def record(self, task: Task, outcome: Outcome, helped: bool = False) -> None:
        """`helped` marks an attempt with scaffolding, which says little about the policy on its own."""
        entry, passed = self.entries[task.name], outcome == "pass"
        self._outcomes[task.name][f"helped_{outcome}" if helped else outcome] += 1
        if helped or outcome == "error" or task.wrappers != self.task(task.name).wrappers:
            return
        self._recent[entry.family] = [*self._recent[entry.family], passed][-_RECENT:]
        self._latest[task.name] = (self._latest.get(task.name, "") + str(int(passed)))[-self._config.block :]
        if self._schedulers[entry.source].record(entry, passed, eased := is_eased(task)):
            self.unwrap(task.name)
        if passed and not eased and self._config.evolve_ahead:
            self._promising[task.name] = None

    def checks_of(self, name: str) -> int:
        """How many checks the gate counted, or 0."""
        return self.entries[name].checks

    def is_due(self, name: str) -> bool:
        return self._schedulers[self.entries[name].source].is_due(self.entries[name])

    def recent(self, family: str) -> tuple[int, int]:
        """(passes, attempts) among the family's latest unhelped attempts."""
        return sum(self._recent[family]), len(self._recent[family])

    def latest(self, name: str) -> tuple[int, int]:
        """The same for a task."""
        return self._latest.get(name, "").count("1"), len(self._latest.get(name, ""))

    def add(self, children: Iterable[tuple[Task, int]]) -> None:
        """Evolved tasks, each with its count of checks. They join the source of their lineage."""
        entries = []
        for task, checks in children:
            if task.name not in self.entries:
                self._tasks[task.name] = task
                entries.append(
                    _entry(task, checks, self.entries[self._lineages[task.lineage][-1].name].source, grown=True)
                )
        self._add(entries)

    def rewrap(self, task: Task) -> None:
        """Puts the same task, in another folder and with other wrappers, in its place."""
        self.entries[task.name] = self.entries[task.name]._replace(path=str(task.path), grown=True)
        self._tasks[task.name] = task
        self._unwrapped.discard(task.name)
        self._latest.pop(task.name, None)

    def unwrap(self, name: str) -> bool:
        """Takes a task's wrappers out of the pool, and says whether it had any."""
        if had := bool(self.task(name).wrappers):
            self._unwrapped.add(name)
            self._latest.pop(name, None)
        return had

    def lineage(self, name: str) -> list[str]:
        """The names of all tasks of a task's lineage, the newest last."""
        return [entry.name for entry in self._lineages[self.entries[name].lineage]]

    def leaves(self) -> list[str]:
        """Each lineage's newest task, if it may still have a child."""
        return [entries[-1].name for entries in self._lineages.values() if entries[-1].name not in self.barren]

    def promising(self) -> list[str]:
        """The leaves that have been passed."""
        names = [name for name in self._promising if self.lineage(name)[-1] == name and name not in self.barren]
        self._promising = dict.fromkeys(names)
        return names

    def metrics(self, drawn: Iterable[str]) -> dict[str, float | None]:
        names = list(drawn)
        known = [(passes, attempts) for passes, attempts in map(self.latest, names) if attempts > 1]
        metrics = {
            "tasks": len(self),
            "mixed_share": fmean(0 < passes < attempts for passes, attempts in known) if known else None,
            "generation": fmean(self.entries[name].generation for name in names),
            "wrapped_share": fmean(bool(self.task(name).wrappers) for name in names),
        }
        if self._rejected:
            metrics["rejected"] = len(self._rejected)
        if lineages := [own for own in self._schedulers.values() if isinstance(own, Lineages)]:
            metrics["advances"] = sum(len(own.behind) for own in lineages)
            metrics["exhausted"] = sum(not c.task for own in lineages for c in own.cursors.values() if c.mastered[1])
        return metrics

    def save(self, path: Path, root: Path | None = None) -> None:
        """Paths below `root` are stored relative to it, so that it can be moved."""
        prefix = os.path.join(root or path.parent, "")
        record = {
            "columns": Entry._fields,
            "tasks": [(e.name, e.path.removeprefix(prefix), *e[2:]) for e in self.entries.values()],
            "scheduler": self._config.scheduler,
            "schedulers": {source: scheduler.state() for source, scheduler in self._schedulers.items()},
            "outcomes": self._outcomes,
            "latest": self._latest,
            "recent": self._recent,
            "unwrapped": sorted(self._unwrapped),
            "promising": list(self._promising),
            "barren": sorted(self.barren),
            "versions": dict(sorted(self._versions.items())),
            "rejected": sorted(self._rejected),
        }
        write_text(path, stamped(record))

    def restore(self, path: Path, root: Path | None = None) -> None:
        """Takes back the outcomes, and the tasks that the run made. A pool that was given no task takes back all.

        What is known of a task that has been edited since is forgotten.
        """
        record = read_record(path)
        try:
            self._restore(record, os.path.join(root or path.parent, ""))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{path}: damaged, or not a pool ({error!r})") from error

    def _restore(self, record: dict[str, Any], prefix: str) -> None:
        given, entries, versions = self.entries, {}, record.get("versions", {})
        edited = {task.name for task in self.given if task.name in versions and versions[task.name] != task.key}
        self._versions |= {name: key for name, key in versions.items() if name not in edited}
        self._rejected |= set(record.get("rejected", ())) - edited - self.mended
        for name, folder, *rest in record["tasks"]:
            entry = Entry(name, folder if folder.startswith("/") else prefix + folder, *rest)
            if entry.grown and marker(Path(entry.path)).exists():
                self._rejected.add(name)
            if not given or (entry.grown and entry.lineage in self._lineages):
                entries[name] = entry
                self._tasks.pop(name, None)
            elif name in given and name not in edited and not given[name].checks:
                entries[name] = given[name]._replace(checks=entry.checks)
        self._index((given | entries).values())
        for source, scheduler in self._schedulers.items():
            if record["scheduler"] == self._config.scheduler and (state := record["schedulers"].get(str(source))):
                scheduler.restore(state)
        self._outcomes = defaultdict(Counter, {name: Counter(counts) for name, counts in record["outcomes"].items()})
        self._latest, self._recent = record["latest"], defaultdict(list, record["recent"])
        self._unwrapped, self.barren = set(record["unwrapped"]), set(record["barren"])
        cut_short = {entry.lineage for entry in entries.values() if entry.grown and entry.name in self._rejected}
        self.barren |= {entry.name for entry in self.entries.values() if entry.lineage in cut_short}
        self._promising = dict.fromkeys(name for name in record["promising"] if name in self.entries)
        for entry in (self.entries[name] for name in edited & self.entries.keys() if not self.entries[name].grown):
            for known in (self._outcomes, self._latest, self._promising):
                known.pop(entry.name, None)
            self._unwrapped.discard(entry.name)
            self.barren.discard(entry.name)
            self._schedulers[entry.source].forget(entry)

    def _index(self, entries: Iterable[Entry]) -> None:
        self.entries: dict[str, Entry] = {}
        self._families: dict[str, None] = {}
        self._lineages: dict[str, list[Entry]] = {}
        self._schedulers: dict[int, Scheduler] = {}
        self._add([entry for entry in entries if entry.name not in self._rejected])

    def _add(self, entries: Sequence[Entry]) -> None:
        config, by_source = self._config, defaultdict(list)
        for entry in sorted(entries, key=lambda entry: (entry.generation, entry.name)):
            self._lineages.setdefault(entry.lineage, []).append(entry)
        for entry in entries:
            if config.scheduler == "lineage" and entry.source != (first := self._lineages[entry.lineage][0]).source:
                entry = entry._replace(source=first.source)  # a lineage has one cursor, wherever its tasks came from
            self.entries[entry.name] = entry
            self._families[entry.family] = None
            by_source[entry.source].append(entry)
        for source, own in by_source.items():
            if source not in self._schedulers:
                active = math.ceil(config.active * self._weights[source] / sum(self._weights))
                lineages = config.scheduler == "lineage"
                self._schedulers[source] = Lineages(config, active, self._seed) if lineages else Uniform()
            self._schedulers[source].add(own)


def _entry(task: Task, checks: int, source: int, grown: bool = False) -> Entry:
    return Entry(task.name, str(task.path), task.family, task.lineage, task.generation, checks, source, grown)
