"""The screen's rules: what a runbook may not hold."""

import re
from dataclasses import asdict

from ....envs.trajectory import Trajectory
from .literals import hidden_values, literals, values, without_heredocs
from .runbook import STOCK_WORDS, Runbook

_ARTIFACTS = re.compile(
    r"(?<![\w.])/(?:tests|solution)\b|/logs/verifier|\breward\.(?:txt|json)|\bctrf\b|\b(?:solve|test)\.sh\b"
    r"|\bverifier\b|\bHint:|\bPhase:|\btask_complete\b"
)
_PATCH = re.compile(r"^(?:- )?(?:@@ -\d|diff --git|\+\+\+ )", re.MULTILINE)
_MIN_COPIED_LINE = 20


def screen_by_rule(runbook: Runbook, source: Trajectory) -> str | None:
    """The reason to reject the runbook that was written from `source`, if there is one."""
    parts = asdict(runbook)
    if missing := [name for name, part in parts.items() if not part]:
        return f"it has no {' and no '.join(missing)}"
    text = "\n".join([parts.pop("goal"), *(item for items in parts.values() for item in items)])
    for artifact in _ARTIFACTS.findall(text):
        if artifact not in source.instruction:
            return f'it mentions "{artifact}", which belongs to the verifier or a scaffold'
    absent = re.findall(r"([\w.-]+): command not found", "\n".join(turn.observation for turn in source.turns))
    if tools := sorted(set(absent) & values("\n".join(runbook.milestones)) - values(source.instruction)):
        return f'it uses "{tools[0]}", which the sandbox does not have'
    if leaked := sorted(hidden_values(source) & values(text) - STOCK_WORDS):
        return f'it gives away "{leaked[0]}", which the agent must find for itself'
    if _PATCH.search(text):
        return "it holds a patch"
    for command in source.commands:
        head = without_heredocs(command)
        finished = [head] if any(literals(head)) else []
        written = [line for line in command.splitlines() if line not in head and len(line.strip()) >= _MIN_COPIED_LINE]
        for line in map(str.strip, finished + written):
            if line in text and line not in source.instruction:
                return f'it hands over "{line}" ready to use'
    return None
