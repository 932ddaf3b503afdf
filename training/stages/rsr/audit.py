"""The audit's rule: without its runbook, an episode must still make sense."""

import re

from ....envs.terminal.replies import thoughts
from ....envs.trajectory import Trajectory
from ...rollout.protocols.bash import prose
from .literals import hidden_values, is_distinctive, is_known, typed_answers, values
from .runbook import PLACEHOLDER, Runbook

_MENTION = re.compile(r"\brunbook\b", re.IGNORECASE)
# Reasoning, prose and summaries also speak of help in other words.
_ALLUSION = re.compile(
    r"\b(?:run[- ]?books?|playbooks?|milestones?|hints?|placeholders?"
    r"|(?:given|provided|suggested) (?:plan|guide|steps?)|(?:plan|guide|steps?) (?:given|provided|above))\b|\bNext:",
    re.IGNORECASE,
)


def audit_by_rule(redone: Trajectory, source: Trajectory, runbook: Runbook) -> str | None:
    """The reason to keep a passing re-execution out of the SFT data, if there is one."""
    seen = values(redone.instruction)
    read = _read_values(source)
    parts = [item for item in (runbook.goal, *runbook.checks, *runbook.recovery, *runbook.pitfalls) if len(item) > 20]
    steps = [item for item in runbook.milestones if len(item) > 20 and item not in "\n".join(redone.commands)]
    for turn in redone.turns:
        asides = turn.handoff.asides if turn.handoff else ()
        musing = "\n".join([turn.reasoning, *(f"{aside.reasoning}\n{aside.reply}" for aside in asides)])
        said = "\n".join(thoughts(prose(turn.reply)))
        written = "\n".join([musing, turn.reply, *turn.commands])
        quoted = [*_MENTION.findall(written), *_ALLUSION.findall(f"{musing}\n{said}"), *PLACEHOLDER.findall(written)]
        quoted += [item for item in parts + steps if item in written]
        if echoed := [text for text in quoted if text not in redone.instruction and text not in seen]:
            return f'a reply repeats "{echoed[0]}" from the runbook'
        for command in turn.commands:
            suspects = values(command) & read
            suspects |= {value for value in typed_answers(command) if value.isdigit() or is_distinctive(value)}
            if unseen := sorted(value for value in suspects if not is_known(value, seen)):
                return f'it uses "{unseen[0]}", which is in neither the task nor any output before it'
        seen |= values(turn.observation)
    return None


def _read_values(source: Trajectory) -> set[str]:
    """The hidden values that the source saw before it used them. Those that it made up, another may too."""
    read: set[str] = set()
    typed: set[str] = set()
    for turn in source.turns:
        typed |= values("\n".join(turn.commands)) - read
        read |= values(turn.observation) - typed
    return read & hidden_values(source)
