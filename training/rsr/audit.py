"""The audit's rule: without its runbook, an episode must still make sense."""

import re

from ...envs.trajectory import Trajectory
from .literals import hidden_values, is_distinctive, is_known, literals, values, without_heredocs
from .runbook import PLACEHOLDER, Runbook

_MENTION = re.compile(r"\brunbook\b", re.IGNORECASE)


def audit_by_rule(redone: Trajectory, source: Trajectory, runbook: Runbook) -> str | None:
    """The reason to keep a passing re-execution out of the SFT data, if there is one."""
    seen = values(redone.instruction)
    # Of the source's hidden values, those that it read. The ones that it made up, an agent may make up again.
    read = hidden_values(source) & values("\n".join(turn.observation for turn in source.turns))
    prose = [item for item in (runbook.goal, *runbook.checks, *runbook.recovery, *runbook.pitfalls) if len(item) > 20]
    for turn in redone.turns:
        quoted = [
            *_MENTION.findall(turn.reply),
            *PLACEHOLDER.findall(turn.reply),
            *(i for i in prose if i in turn.reply),
        ]
        if echoed := [text for text in quoted if text not in redone.instruction and text not in seen]:
            return f'a reply repeats "{echoed[0]}" from the runbook'
        for command in turn.commands:
            head = without_heredocs(command)
            arguments = list(literals(head))
            seen |= {literal.text for literal in arguments if literal.written_to and literal.text not in read}
            suspects = values(command) & read
            if "\n" not in head and not head.startswith("chmod"):  # a mode is worked out from the task's words
                suspects |= {literal.text for literal in arguments if is_distinctive(literal.text)}
            if unseen := sorted(value for value in suspects if not is_known(value, seen)):
                return f'it uses "{unseen[0]}", which is in neither the task nor any output before it'
        seen |= values(turn.observation)
    return None
