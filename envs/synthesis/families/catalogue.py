"""The built-in families. Each is a sequence of (scenario, skill) steps."""

from typing import NamedTuple

from .broad_skills import BROAD_SKILLS
from .skills import SKILLS


class FamilyStep(NamedTuple):
    scenario: str
    skill: str


TRAINED: dict[str, tuple[FamilyStep, ...]] = {
    "create-file": (FamilyStep("named", "create"),),
    "make-folder": (FamilyStep("named", "folder"),),
    "write-word": (FamilyStep("named", "write"),),
    "append-line": (FamilyStep("named", "append"),),
    "copy-file": (FamilyStep("named", "copy"),),
    "rename-file": (FamilyStep("named", "rename"),),
    "move-file": (FamilyStep("named", "move"),),
    "delete-file": (FamilyStep("named", "delete"),),
    "make-executable": (FamilyStep("named", "executable"),),
    "count-lines": (FamilyStep("named", "count"),),
    "sort-lines": (FamilyStep("named", "sort"),),
    "match-lines": (FamilyStep("named", "match"),),
    "compress-file": (FamilyStep("named", "compress"),),
    "extract-archive": (FamilyStep("named", "extract"),),
    "git-stage": (FamilyStep("named", "stage"),),
    "csv-total": (FamilyStep("named", "total"),),
    "json-lookup": (FamilyStep("named", "lookup"),),
    "sort-then-compress": (FamilyStep("named", "sort"), FamilyStep("previous", "compress")),
    "noted-delete": (FamilyStep("noted", "delete"),),
    "noted-copy": (FamilyStep("noted", "copy"),),
    "noted-executable": (FamilyStep("noted", "executable"),),
    "noted-compress": (FamilyStep("noted", "compress"),),
    "configured-delete": (FamilyStep("configured", "delete"),),
    "configured-stage": (FamilyStep("configured", "stage"),),
    "searched-delete": (FamilyStep("searched", "delete"),),
    "listed-delete": (FamilyStep("listed", "delete"),),
    "failing-create": (FamilyStep("failing", "create"),),
    "repair-script": (FamilyStep("inspected", "repair"),),
}
# Two with a skill that training never shows, and two that pair a known scenario and skill anew.
HELD_OUT: dict[str, tuple[FamilyStep, ...]] = {
    "first-lines": (FamilyStep("named", "head"),),
    "link-file": (FamilyStep("named", "link"),),
    "noted-rename": (FamilyStep("noted", "rename"),),
    "configured-compress": (FamilyStep("configured", "compress"),),
}
# Only for training, so that the families above stay the yardstick.
BROAD: dict[str, tuple[FamilyStep, ...]] = {f"broad-{name}": (FamilyStep("named", name),) for name in BROAD_SKILLS}
FAMILIES = TRAINED | HELD_OUT
ALL_SKILLS = SKILLS | BROAD_SKILLS
