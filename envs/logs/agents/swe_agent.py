"""SWE-agent's `.traj` files."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from ..content import Words, validated
from ..entries import Answered, Entry, Said, Started, as_arguments
from ..spelled import from_action


class _Step(BaseModel):
    action: Words
    observation: Words = ""
    thought: Words = ""
    state: Any = None


class _Message(BaseModel):
    role: str
    content: Words = ""
    action: str | None = None
    is_demo: bool | None = None


class _Log(BaseModel):
    trajectory: list[_Step] = []
    history: list[_Message] = []


def is_log(value: dict[str, Any]) -> bool:
    steps, history = (found if isinstance(found := value.get(key), list) else [] for key in ("trajectory", "history"))
    acted = any(isinstance(step, dict) and {"action", "observation"} <= step.keys() for step in steps)
    return acted or any(isinstance(message, dict) and {"role", "action"} <= message.keys() for message in history)


def read(value: Any) -> Iterator[Entry]:
    log = validated(_Log, value)
    acted = False
    for message in (message for message in log.history if not message.is_demo):
        if message.role == "assistant":
            if log.trajectory:
                break
            acted = True
            yield Said("agent", message.content)
            yield from [from_action(message.action)] if message.action else []
        elif acted:
            yield Answered(None, message.content)
        else:
            yield Said("system" if message.role == "system" else "user", message.content)
    # The state is from before the action in old logs and from after it in new ones, so only the first is used.
    for step in log.trajectory:
        yield Started(str(as_arguments(step.state).get("working_dir") or ""))
        yield from (Said("agent", step.thought), from_action(step.action), Answered(None, step.observation))
