"""Evolution without a model: a built-in task is composed again, from a harder sequence of steps."""

import random
from dataclasses import replace

from ....configs.growth import Direction, Effort
from ...seeds import derive_seed
from ...tasks.task import Task
from ...tasks.write import write_task
from ..author.agent import Rejected
from ..families.catalogue import FamilyStep
from ..families.compose import compose
from ..families.growth import Steps, grown
from .validator import CandidateValidator, Child, descent

_EDITS = {"low": 1, "high": 2, "max": 3}
_TRIES = 6


def phrasing_of(task: Task) -> bool | None:
    """Whether it is in the unseen phrasing. None if it is not built in, or has been edited since."""
    if not task.composition:
        return None
    steps = [FamilyStep(*step) for step in task.composition.steps]
    for unseen in (False, True):
        try:
            draft = compose(task.family, steps, task.composition.seed, unseen)
            same = all((task.path / path).read_bytes() == file.content for path, file in draft.files.items())
        except (LookupError, ValueError, OSError):
            continue
        if same and draft.instruction == task.instruction:
            return unseen
    return None


async def recompose(
    parent: Task, direction: Direction, effort: Effort, seed: int, validator: CandidateValidator
) -> Child:
    assert parent.composition
    rng, unseen = random.Random(seed), bool(phrasing_of(parent))
    steps = tuple(FamilyStep(*step) for step in parent.composition.steps)
    if not grown(steps, direction):
        raise Rejected(f"no harder {direction} suits its steps")
    for attempt in range(_TRIES):
        # A new scenario is about another file. Otherwise the files stay, unless they have not suited the new steps.
        anew = direction == "scenario" or attempt >= _TRIES // 2
        world = derive_seed(seed, attempt) if anew else parent.composition.seed
        try:
            draft = compose(parent.family, _edited(steps, direction, effort, rng), world, unseen)
        except (IndexError, ValueError):
            reason = Rejected("it would have too many steps")
            continue
        with validator.staging(parent) as folder:
            metadata = {**draft.metadata, **descent(parent, direction)}
            write_task(replace(draft, name=folder.name, metadata=metadata), folder.parent)
            try:
                return validator.keep(await validator.examine(folder, parent))
            except Rejected as rejected:
                reason = rejected
    raise reason


def _edited(steps: Steps, direction: Direction, effort: Effort, rng: random.Random) -> Steps:
    """Low effort makes one edit, high up to two side by side, and max up to three anywhere."""
    place = None
    for _ in range(rng.randint(1, _EDITS[effort])):
        edits = grown(steps, direction)
        if near := [edit for edit in edits if place is None or effort == "max" or abs(edit[0] - place) <= 1]:
            place, steps = rng.choice(near)
    return steps
