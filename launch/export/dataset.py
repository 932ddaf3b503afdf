"""RSR's accepted episodes as chats, in the words that the model saw and wrote.

The words come from the record and not from the protocol, which may be a user's code or need Harbor.
"""

import json
import logging
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.harness import OWN_NAME
from ...configs.schema import RolloutConfig
from ...envs.logs.content import Unusable
from ...envs.logs.rows import Row
from ...envs.storage import FORMAT_VERSION
from ...envs.trajectory import Trajectory
from ...training.rollout.conversation import answers
from ...training.rollout.messages import Message
from ...training.rollout.protocols.seam import shown
from ...training.rollout.protocols.tools import TOOLS, ToolCalls
from .source import StoredRun

_log = logging.getLogger(__name__)


def write_dataset(source: StoredRun, only: str | None, folder: Path) -> dict[str, Any]:
    """Returns how many chats there are, and how many turns were left out."""
    protocol, counts = source.recipe.rollout.protocol, Counter(chats=0, turns_after_summary=0)
    tools = ToolCalls(RolloutConfig(protocol="tools")) if protocol == "tools" else None
    with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
        for name in source.stage_names(only):
            relative = f"stages/{name}/sft.atif.jsonl"
            for line, document in source.rows(relative):
                try:
                    trajectory = Row(relative, document).log().trajectory
                    messages = _messages(trajectory, tools)
                except Unusable as reason:
                    source.skip(relative, line, reason)
                    continue
                row = {"task": trajectory.task, "family": trajectory.family, "stage": name, "messages": messages}
                file.write(json.dumps({"format_version": FORMAT_VERSION, **row, **({"tools": TOOLS} if tools else {})}))
                file.write("\n")
                replies = sum(message["role"] == "assistant" for message in messages)
                counts.update(chats=1, turns_after_summary=len(trajectory.turns) - replies)
    if not counts["chats"]:
        raise UserError(
            f"{source.path}: {only or 'the run'} has no sft.atif.jsonl with an episode in it; an RSR stage writes "
            "one once it has accepted some. `--what trajectories` gives every episode"
        )
    if ":" in protocol:
        _log.warning("the protocol %s is not loaded, so a reply has its text and none of its tool calls", protocol)
    return dict(counts)


def _messages(trajectory: Trajectory, tools: ToolCalls | None) -> list[dict[str, Any]]:
    """As far as the first summary, after which the context was another. They end with a reply."""
    if trajectory.harness not in ("", OWN_NAME):
        raise Unusable("the record does not have a harness's own messages and tools; sft.jsonl has the tokens")
    turns = list(takewhile(lambda turn: not turn.handoff, trajectory.turns))
    if not turns:
        raise Unusable("it has no reply")
    first = [Message("system", trajectory.system)] if trajectory.system else []
    entries = [_entry(message) for message in (*first, Message("user", trajectory.opening or trajectory.instruction))]
    for number, turn in enumerate(turns, 1):
        reply = Message("assistant", turn.reply, turn.reasoning, tools.spell(turn).calls if tools else ())
        entries.append(_entry(reply) | ({"weight": 0} if turn.malformed and not turn.claim else {}))
        if number < len(turns):
            entries += map(_entry, answers(reply, shown(turn.observation), list(map(shown, turn.outputs))))
    return entries


def _entry(message: Message) -> dict[str, Any]:
    entry = message.as_json(message.text, [(call, call.arguments) for call in message.calls])
    return entry | ({"reasoning_content": message.reasoning} if message.reasoning else {})
