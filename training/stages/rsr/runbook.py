"""A runbook: the method of a success, without its answer."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ....envs.trajectory import Trajectory, Turn
from ...prompts import prompt
from ...rollout.scaffolds import Scaffold
from .literals import literals, values, without_heredocs

PLACEHOLDER = re.compile(r"\b(?:FILE|NUMBER|WORD)\d*\b")
_FIXED_PARTS = yaml.safe_load((Path(__file__).parent / "prompts/extracted.yaml").read_text())
STOCK_WORDS = values(str(_FIXED_PARTS))  # in every extracted runbook, so they tell nothing of any task
_HEADING = re.compile(
    r"^[#*\s]*(goal|milestones|checks|recovery|pitfalls)\**(?::\**| *$)", re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True)
class Runbook:
    goal: str
    milestones: tuple[str, ...]
    checks: tuple[str, ...]
    recovery: tuple[str, ...]
    pitfalls: tuple[str, ...]

    @property
    def text(self) -> str:
        return prompt("rsr/runbook", runbook=self)


def parse_runbook(text: str) -> Runbook:
    """Reads a planner's reply. A missing part is left empty, for the screen to name."""
    _, *pieces = _HEADING.split(text)
    bodies = {heading.lower(): body for heading, body in zip(pieces[::2], pieces[1::2], strict=True)}

    def items(heading: str) -> tuple[str, ...]:
        lines = (re.sub(r"^\s*(?:[-*]|\d+[.)])\s", "", line).strip() for line in bodies.get(heading, "").splitlines())
        return tuple(line for line in lines if line)

    return Runbook(" ".join(items("goal")), items("milestones"), items("checks"), items("recovery"), items("pitfalls"))


def extract_runbook(source: Trajectory) -> Runbook:
    """The model-free planner: the commands that worked, with placeholders for their values."""
    commands = [command for turn in source.turns if not turn.failed for command in turn.commands] or source.commands
    distinct = [command for index, command in enumerate(commands) if command not in commands[index - 1 : index]]
    fixed: dict[str, Any] = {name: part if name == "goal" else tuple(part) for name, part in _FIXED_PARTS.items()}
    return Runbook(milestones=tuple(_with_placeholders(without_heredocs(command)) for command in distinct), **fixed)


def _with_placeholders(command: str) -> str:
    for literal in reversed(list(literals(command))):
        text = literal.text
        kind = "NUMBER" if text.isdigit() else "FILE" if "." in text or literal.written_to else "WORD"
        hidden = kind if kind == "FILE" else re.sub(r"[^/]+", kind, text)
        command = command[: literal.start] + hidden + command[literal.start + len(text) :]
    return command


class Guided(Scaffold):
    """The plain scaffold with a runbook in view: all of it at the start, or one milestone a turn."""

    name = "runbook"

    def __init__(self, runbook: Runbook, stepwise: bool) -> None:
        super().__init__()
        self._runbook, self._stepwise = runbook, stepwise
        self._ahead = list(runbook.milestones)

    def opening(self) -> str:
        return prompt("rsr/step", milestone=[*self._ahead, self.finish][0]) if self._stepwise else self._runbook.text

    def after(self, turn: Turn) -> str:
        if not turn.failed:
            del self._ahead[:1]
        return self.opening() if self._stepwise else ""
