"""Which tasks a run trains on and which it holds out. split.json keeps that, so that a resumed run has the same."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, get_args

from ...configs.errors import UserError
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ...envs.dedup.fingerprints import Fingerprints
from ...envs.dedup.overlap import Overlap
from ...envs.dedup.siblings import stems
from ...envs.pool.sources import Sources
from ...envs.tasks.read import Broken
from ...envs.tasks.task import Split, Task
from ...envs.wrappers.stack import with_chained
from ..run.places import Place, wording_of, write_places

TRAINED_ON = "the model has trained on it, so it cannot be held out"
NOT_IN_RUN = "it was left out, or not there, when the run began"
_NAMED = 5


@dataclass(frozen=True)
class Splits:
    train: list[Task]
    held_out: dict[Split, list[Task]]
    left_out: list[Broken]
    """Those that could be read."""
    _every: Sequence[Task] = field(repr=False)

    def without(self, names: Collection[str]) -> Self:
        """Without some held-out tasks."""
        kept = {split: [task for task in group if task.name not in names] for split, group in self.held_out.items()}
        return replace(self, held_out=kept)

    def save(self, run: Path) -> None:
        places = {task.name: Place(None, task.family, wording_of(task)) for task in self._every}
        places |= {task.name: places[task.name]._replace(split="train") for task in self.train}
        for split, group in self.held_out.items():
            places |= {task.name: places[task.name]._replace(split=split, key=task.key) for task in group}
        write_places(run, places)


def choose_splits(
    recipe: Recipe,
    sources: Sources,
    read: Mapping[Split, Sequence[Task]],
    trained_on: Fingerprints,
    earlier: Mapping[str, Place],
    resumed: bool,
) -> Splits:
    """`read` is as the sources split the tasks. Those that the run or its parent knew `earlier` keep their places.

    A `resumed` run has a baseline, so it holds out exactly the tasks of that.
    """
    every, left_out = [], []
    placed: dict[Split, list[Task]] = {split: [] for split in get_args(Split)}
    named = {family for stage in recipe.stages if isinstance(stage, RprConfig) for family in stage.divisors}
    for fresh, group in read.items():
        for task in group:
            place, declared = earlier.get(task.name), sources.declared.get(task.name, task.family)
            family = (place.family or declared) if place else declared if declared in named else task.family
            every.append(task := task if family == task.family else replace(task, family=family))
            split = place.split if place and (place.split or (resumed and place.is_of(task))) else fresh
            if split is None or (resumed and split != "train" and not (place and place.split)):
                left_out.append(Broken(task.name, NOT_IN_RUN))
            else:
                placed[split].append(task if split == "train" else task.bare)
    train, held_out = placed.pop("train"), [task for group in placed.values() for task in group]
    if resumed:
        _refuse_edits(held_out, earlier, recipe.run.dir)
    novel = [task for task in held_out if not _is_as_before(task, earlier)]
    seen = {task.name for task in trained_on.seen(held_out)} & {task.name for task in novel} if novel else set()
    if seen and recipe.run.branch_from:
        raise UserError(
            f"run.branch_from: that run trained on {len(seen)} tasks that this one holds out, such as {min(seen)}; "
            "hold out others, or split the tasks as it did"
        )
    left_out += [Broken(task.name, TRAINED_ON) for task in held_out if task.name in seen]
    if placed["test"] and all(task.name in seen for task in placed["test"]):
        raise UserError(f"tasks.test_path: {recipe.model.name} has trained on every test task; hold out others")
    unchecked = [task for task in train if novel or not _is_as_before(task, earlier, "train")]
    reasons = overlaps(unchecked, [t for t in held_out if t.name not in seen], recipe.tasks.overlap_words, train)
    left_out += [Broken(*each) for each in reasons.items()]
    kept = {split: group for split, group in placed.items() if group}
    return Splits([task for task in train if task.name not in reasons], kept, left_out, every).without(seen)


def _is_as_before(task: Task, earlier: Mapping[str, Place], split: Split | None = None) -> bool:
    place = earlier.get(task.name)
    if not (place and place.split and place.is_of(task)):
        return False
    return place.split == split if split else place.key in ("", task.key)


def _refuse_edits(held_out: Sequence[Task], earlier: Mapping[str, Place], run: str) -> None:
    present = {task.name: task for task in held_out}
    faults = [
        f"{present[name].path} has been edited" if name in present else f"{name} is gone, or cannot be read"
        for name, place in earlier.items()
        if place.split not in (None, "train") and not (name in present and _is_as_before(present[name], earlier))
    ]
    if faults:
        raise _changed(faults, run)


def refuse_edits_since_reading(held_out: Sequence[Task], run: str) -> None:
    """Each episode reads its task's files anew, so an edit would also reach a run that is under way."""
    if faults := [f"{task.path} has been edited" for task in held_out if replace(task).key != task.key]:
        raise _changed(faults, run)


def _changed(faults: Sequence[str], run: str) -> UserError:
    listing = "".join(f"\n  {fault}" for fault in faults[:_NAMED])
    return UserError(
        f"tasks: {len(faults)} held-out tasks are not as {run} evaluated them, so later results could not be "
        f"compared with earlier ones. Put them back, or take a new baseline: set run.branch_from={run} and a "
        f"new run.dir, and list only the stages that are left{listing}"
    )


def overlaps(
    tasks: Sequence[Task], held_out: Sequence[Task], words: int | None, train: Sequence[Task]
) -> dict[str, str]:
    """Why each of `tasks` that overlaps a held-out one is kept out of `train`."""
    if not tasks:
        return {}
    overlap, stem_of = Overlap(held_out, words, train), stems([*held_out, *train]) if words else {}
    siblings = {stem_of[task.lineage]: task for task in held_out if task.lineage in stem_of}

    def reason(task: Task) -> str:
        sibling = siblings.get(stem_of.get(task.lineage, ""))
        found = next(filter(None, map(overlap.of_task, with_chained(task))), "")
        return found or (f"it is a sibling of the held-out {sibling.name}" if sibling else "")

    reasons = {task.name: why for task in tasks if (why := reason(task))}
    if len(reasons) == len(train):
        first = next(iter(reasons.values()))
        raise UserError(f"tasks.overlap_words: every training task overlaps ({first}); set it to null to allow that")
    return reasons
