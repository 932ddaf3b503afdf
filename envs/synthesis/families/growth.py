"""Harder sequences of steps, one edit away from a given one. Swaps only ever go up a ladder."""

from collections.abc import Iterator

from ....configs.growth import Direction
from .catalogue import HELD_OUT, FamilyStep
from .skills import SKILLS

Steps = tuple[FamilyStep, ...]
_SCENARIO_LADDER = (("named",), ("noted", "configured"), ("listed", "searched", "failing"), ("relayed",))
_SKILL_LADDER = (
    ("create", "folder", "delete", "executable", "copy", "rename", "stage", "compress", "link"),
    ("write", "append", "move", "extract", "head"),
    ("sort", "match", "count"),
    ("total", "lookup", "repair"),
)
# Steps and skills that evaluation uses as unseen are never brought in.
_UNSEEN = {step for steps in HELD_OUT.values() for step in steps}
_UNSEEN_SKILLS = {step.skill for step in _UNSEEN if step.scenario == "named"}
_SEEN_SKILLS = [name for name in SKILLS if name not in _UNSEEN_SKILLS]
_KINDS = {"listed": ("text",), "searched": ("text", "script"), "failing": ("new file",)}
_LEAVES_NO_TEXT = {"folder", "delete", "compress", "link", "count"}  # a count may be written in two ways
_LEAVES_ONE_LINE = {"write", "extract", "total", "lookup", "match"}
_LEAVES_A_SCRIPT = {"executable", "repair"}
_SPARES_ITS_INPUT = {"copy", "sort", "match", "count", "head"}
_NEEDS_LINES = {"sort", "match", "count", "head", "compress"}


def grown(steps: Steps, direction: Direction) -> list[tuple[int, Steps]]:
    """Each sequence that works, with the place of its edit. The broad families' skills are on no ladder."""
    if any(step.skill not in SKILLS for step in steps):
        return []
    edits = {"length": _longer, "scenario": _other_scenario, "skill": _other_skill}[direction](steps)
    return [(place, new) for place, new in edits if _works(new) and not (set(new) - set(steps)) & _UNSEEN]


def _above(name: str, ladder: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
    return next((ladder[rung + 1 :] for rung, names in enumerate(ladder) if name in names), ())


def _longer(steps: Steps) -> Iterator[tuple[int, Steps]]:
    for skill in _SEEN_SKILLS:
        for place in range(1, len(steps) + 1):
            for link in ("previous", "inside"):
                yield place, (*steps[:place], FamilyStep(link, skill), *steps[place:])
        if (last := steps[-1]).skill in _LEAVES_NO_TEXT:  # nothing can follow it, so its file is used first
            yield len(steps) - 1, (*steps[:-1], FamilyStep(last.scenario, skill), FamilyStep("same", last.skill))


def _other_scenario(steps: Steps) -> Iterator[tuple[int, Steps]]:
    """One rung up, or more where the skill suits nothing on it. Later steps' scenario is the step before."""
    for rung in _above(steps[0].scenario, _SCENARIO_LADDER):
        swapped = [(FamilyStep(scenario, steps[0].skill), *steps[1:]) for scenario in rung]
        if working := [new for new in swapped if _works(new) and new[0] not in _UNSEEN]:
            yield from ((0, new) for new in working)
            return


def _other_skill(steps: Steps) -> Iterator[tuple[int, Steps]]:
    for place, step in enumerate(steps):
        for skill in (skill for rung in _above(step.skill, _SKILL_LADDER) for skill in rung if skill in _SEEN_SKILLS):
            yield place, (*steps[:place], FamilyStep(step.scenario, skill), *steps[place + 1 :])


def _works(steps: Steps) -> bool:
    """Whether each step can take what the one before leaves, and none undoes another."""
    skills = [step.skill for step in steps]
    scenario, kind = steps[0].scenario, SKILLS[skills[0]].needs
    if kind not in _KINDS.get(scenario, (kind,)) or (kind == "new folder" and scenario != "named"):
        return False
    if (skills[0] == "repair") != (scenario == "inspected") and scenario in ("named", "inspected"):
        return False
    if "stage" in skills and (skills.count("stage") > 1 or {"rename", "move"} & set(skills[skills.index("stage") :])):
        return False
    return all(_follows(step, steps[:place]) for place, step in enumerate(steps) if place)


def _follows(step: FamilyStep, earlier: Steps) -> bool:
    before, needs = earlier[-1].skill, SKILLS[step.skill].needs
    skills = {other.skill for other in earlier}
    if step.scenario == "inside":
        return before == "folder" and needs == "new file"
    if step.scenario == "same":
        return before in _SPARES_ITS_INPUT and needs == "text" and earlier[-1].scenario != "same"
    if before in _LEAVES_NO_TEXT or step.skill in (before, "delete"):
        return False
    if before in _LEAVES_A_SCRIPT:
        return step.skill == "copy"
    if step.skill in _NEEDS_LINES and "create" in skills and "append" not in skills:
        return False
    made = [other.skill for other in earlier if other.skill in (*_LEAVES_ONE_LINE, "append")]
    if step.skill in ("sort", "match") and made and made[-1] != "append":  # they would change nothing
        return False
    if step.skill == "match" and skills & {"total", "lookup"}:  # the word to search for could give the answer away
        return False
    # A script's lines hold signs that a search would need quoted, and that locales sort differently.
    return needs == "text" and not (skills & _LEAVES_A_SCRIPT and step.skill in ("sort", "match"))
