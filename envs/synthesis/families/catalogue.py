"""The built-in families. Each is a sequence of (scenario, skill) steps."""

from typing import NamedTuple


class Step(NamedTuple):
    scenario: str
    skill: str


TRAINED: dict[str, tuple[Step, ...]] = {
    "create-file": (Step("named", "create"),),
    "make-folder": (Step("named", "folder"),),
    "write-word": (Step("named", "write"),),
    "append-line": (Step("named", "append"),),
    "copy-file": (Step("named", "copy"),),
    "rename-file": (Step("named", "rename"),),
    "move-file": (Step("named", "move"),),
    "delete-file": (Step("named", "delete"),),
    "make-executable": (Step("named", "executable"),),
    "count-lines": (Step("named", "count"),),
    "sort-lines": (Step("named", "sort"),),
    "match-lines": (Step("named", "match"),),
    "compress-file": (Step("named", "compress"),),
    "extract-archive": (Step("named", "extract"),),
    "git-stage": (Step("named", "stage"),),
    "csv-total": (Step("named", "total"),),
    "json-lookup": (Step("named", "lookup"),),
    "sort-then-compress": (Step("named", "sort"), Step("previous", "compress")),
    "noted-delete": (Step("noted", "delete"),),
    "noted-copy": (Step("noted", "copy"),),
    "noted-executable": (Step("noted", "executable"),),
    "noted-compress": (Step("noted", "compress"),),
    "configured-delete": (Step("configured", "delete"),),
    "configured-stage": (Step("configured", "stage"),),
    "searched-delete": (Step("searched", "delete"),),
    "listed-delete": (Step("listed", "delete"),),
    "failing-create": (Step("failing", "create"),),
    "repair-script": (Step("inspected", "repair"),),
}
# Two with a skill that training never shows, and two that pair a known scenario and skill anew.
HELD_OUT: dict[str, tuple[Step, ...]] = {
    "first-lines": (Step("named", "head"),),
    "link-file": (Step("named", "link"),),
    "noted-rename": (Step("noted", "rename"),),
    "configured-compress": (Step("configured", "compress"),),
}
FAMILIES = TRAINED | HELD_OUT
