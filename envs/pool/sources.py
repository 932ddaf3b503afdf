"""Turns a recipe's task sources into splits."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from ...configs.errors import UserError
from ...configs.tasks import TasksConfig
from ..dedup.overlap import related
from ..dedup.siblings import sibling_groups
from ..seeds import derive_seed
from ..synthesis.families.generate import choose_families, generate, generate_broad
from ..tasks.read import Broken, read_task
from ..tasks.sources.addresses import masked
from ..tasks.sources.read import read_source, select
from ..tasks.task import Split, Task
from ..tasks.write import Draft, write_task
from .pool import Mix
from .topics import infer_families

BUILTIN = "builtin"
HELD_OUT_LINEAGE = "its lineage is held out"


@dataclass(frozen=True)
class Sources:
    """The user's tasks as read, and the built-in ones before they are written."""

    tasks: dict[Split, list[Task]]
    drafts: dict[Split, list[Draft]]
    broken: list[Broken]
    mix: Mix
    suites: dict[str, list[str]] = field(default_factory=dict)
    """The names of each test suite's tasks. Empty if the test split is one set without a name."""
    declared: dict[str, str] = field(default_factory=dict)
    """For each task whose family was inferred, the one that it came with."""

    @property
    def generated(self) -> set[str]:
        return {draft.name for drafts in self.drafts.values() for draft in drafts}

    @property
    def families(self) -> set[str]:
        """Those that are trained on, and that a recipe may therefore name."""
        drafted = {draft.metadata["family"] for draft in self.drafts.get("train", ())}
        return drafted | {task.family for task in self.tasks["train"]} | set(self.declared.values())

    def counts(self) -> dict[Split, int]:
        counts = {split: len(self.tasks.get(split, ())) + len(self.drafts.get(split, ())) for split in get_args(Split)}
        return {split: count for split, count in counts.items() if count}

    def sample(self, count: int, seed: int, folder: Path) -> list[Task]:
        """Up to `count` training tasks, for a look before the run. Built-in ones are written under `folder`."""
        every: list[Task | Draft] = [*self.tasks["train"], *self.drafts.get("train", ())]
        chosen = random.Random(seed).sample(every, min(count, len(every)))
        return [read_task(write_task(each, folder)) if isinstance(each, Draft) else each for each in chosen]

    def write(self, folder: Path) -> dict[Split, list[Task]]:
        """Writes the built-in tasks under `folder`, and returns every split's tasks."""
        return {
            split: self.tasks.get(split, [])
            + [read_task(write_task(draft, folder / split)) for draft in self.drafts.get(split, ())]
            for split in self.counts()
        }


def read_sources(config: TasksConfig, store: Path) -> Sources:
    """`store` keeps what is fetched."""
    if not config.path:
        raise UserError(
            "tasks.path: there are no tasks to train on; add tasks.path=FOLDER, or tasks.path=builtin for the small "
            "built-in ones"
        )
    reader = _Reader(store, config)
    suites = {name: reader.read(paths, "test", key) for name, (key, paths) in _suites(config).items()}
    found: dict[Split, list[Task]] = {
        "test": list({task.name: task for suite in suites.values() for task in suite}.values()),
        "validation": reader.read(config.validation_path, "validation", "tasks.validation_path"),
        "train": reader.read([path for path in config.path if path != BUILTIN], "train", "tasks.path"),
    }
    tasks, related_to_held_out = _apart(found)
    groups = sibling_groups(tasks["train"])
    families = _families(tasks["train"], groups, reader.source_of) if config.infer_families else {}
    declared = {task.name: task.family for task in tasks["train"] if task.name in families}
    tasks["train"] = [replace(t, family=families[t.name]) if t.name in families else t for t in tasks["train"]]
    if not suites:
        _split_off(tasks, "test", config.test_share, groups)
    if not config.validation_path:
        _split_off(tasks, "validation", config.validation_share, groups)
    # The root of an evolved lineage in training is still generated: a folder of children does not hold it.
    taken = reader.source_of.keys() | {task.lineage for split in tasks if split != "train" for task in tasks[split]}
    drafts = _builtin(config, taken) if BUILTIN in config.path else {}
    source_of = reader.source_of | {draft.name: config.path.index(BUILTIN) for draft in drafts.get("train", ())}
    members = {name: [task.name for task in suite] for name, suite in suites.items()}
    if suites and drafts.get("test"):
        members.setdefault(BUILTIN, []).extend(draft.name for draft in drafts["test"])
    members = members if len(members) > 1 or config.suites else {}
    broken = [*dict.fromkeys(reader.broken), *related_to_held_out]
    sources = Sources(tasks, drafts, broken, Mix(config.weights, source_of), members, declared)
    if "train" not in sources.counts():
        raise UserError("tasks.path: every task is also held out, which leaves none to train on; add others")
    if "test" not in sources.counts():
        raise UserError(
            "tasks.test_path: no task is left to test on; name a folder, add tasks or raise tasks.test_share"
        )
    return sources


class _Reader:
    """Gives every task of a recipe a name of its own, and notes the number of its source."""

    def __init__(self, store: Path, config: TasksConfig) -> None:
        self._store, self._config = store, config
        self._tasks: dict[tuple[Split, Path], Task] = {}
        self.source_of: dict[str, int] = {}
        self.broken: list[Broken] = []

    def read(self, paths: Sequence[str], split: Split, key: str) -> list[Task]:
        """A folder that two sources of a split hold is one task, which belongs to the first."""
        tasks: dict[Path, Task] = {}
        broken: list[Broken] = []
        for path in paths:
            try:
                found, unreadable = read_source(path, self._store, self.source_of.keys(), split)
            except UserError as error:
                raise UserError(f"{key}: {error}") from error
            broken += unreadable
            for task in found:
                tasks[task.path] = self._tasks.setdefault((split, task.path), task)
                if tasks[task.path] is task:
                    self.source_of[task.name] = self._config.path.index(path) if split == "train" else 0
        if paths and not tasks:
            causes = "".join(f"\n  {item.reason}" for item in broken[:5])
            raise UserError(
                f"{key}: no readable task in {', '.join(map(masked, paths))}; each needs a task.toml{causes}"
            )
        found = list(tasks.values())
        if split == "train" and paths:
            found, broken = select(found, broken, self._config.include, self._config.exclude, "tasks.")
        self.broken += broken
        return found


def _suites(config: TasksConfig) -> dict[str, tuple[str, Sequence[str]]]:
    """By name, each one's key and sources. One of `test_path` is named for its last part, if that tells it apart."""
    whole = {path: masked(path) for path in config.test_path}
    short = {path: Path(shown).name or shown for path, shown in whole.items()}
    uses = Counter([*short.values(), *config.suites])
    suites = {(short if uses[short[path]] == 1 else whole)[path]: ("tasks.test_path", [path]) for path in whole}
    if clash := suites.keys() & config.suites.keys():
        raise UserError(f"tasks.suites.{min(clash)}: an entry of tasks.test_path has this name; choose another")
    return {**suites, **{name: (f"tasks.suites.{name}", suite.path) for name, suite in config.suites.items()}}


def _apart(found: Mapping[Split, Sequence[Task]]) -> tuple[dict[Split, list[Task]], list[Broken]]:
    """Leaves a task out of its split if an earlier split has its lineage."""
    tasks: dict[Split, list[Task]] = defaultdict(list)
    earlier: dict[str, list[Task]] = defaultdict(list)
    left_out = []
    for split, group in found.items():
        for task in group:
            if any(related(task, other) for other in earlier[task.lineage]):
                left_out.append(Broken(task.name, f"{HELD_OUT_LINEAGE}, so it is left out of {split}"))
            else:
                tasks[split].append(task)
        for task in tasks[split]:
            earlier[task.lineage].append(task)
    return tasks, left_out


def _families(tasks: Sequence[Task], groups: Mapping[str, str], source_of: Mapping[str, int]) -> dict[str, str]:
    """By task, for each source that has only one family. A generated task's family is its true one."""
    by_source = defaultdict(list)
    for task in tasks:
        by_source[source_of[task.name]].append(task)
    plain = (own for own in by_source.values() if len({task.family for task in own}) == 1 and not own[0].composition)
    return {name: family for own in plain for name, family in infer_families(own, groups).items()}


def _split_off(tasks: dict[Split, list[Task]], split: Split, share: float, groups: Mapping[str, str]) -> None:
    """Moves whole groups of siblings out of training by their hash: at least one, and never all."""
    place = {group: derive_seed(split, group) / 2**32 for group in (groups[task.lineage] for task in tasks["train"])}
    if not share or len(place) < 2:
        return
    ordered = sorted(place, key=place.__getitem__)
    moved = {ordered[0], *(group for group in ordered[:-1] if place[group] < share)}
    tasks[split] = [task for task in tasks["train"] if groups[task.lineage] in moved]
    tasks["train"] = [task for task in tasks["train"] if groups[task.lineage] not in moved]


def _builtin(config: TasksConfig, taken: Collection[str]) -> dict[Split, list[Draft]]:
    """Without the instances that a folder of generated tasks brings already."""
    builtin = config.builtin
    try:
        families = choose_families("train", builtin.families)
    except UserError as error:
        raise UserError(f"tasks.builtin.families: {error}") from error
    drafts = {}
    for split in get_args(Split):
        generated = generate(getattr(builtin, split), builtin.seed, split, () if split == "unseen_family" else families)
        broad = generate_broad(builtin.broad if split == "train" else 0, builtin.seed)
        drafts[split] = [draft for draft in (*generated, *broad) if draft.name not in taken]
    return drafts
