"""Tells which agent wrote a log, and reads it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from ..trajectory import Trajectory, Verdict
from .agents import aider, atif, chat, claude_code, codex, copilot, gemini, openhands, swe_agent
from .assemble import assemble
from .content import Unusable, validated
from .entries import FINAL_DIFF, Answered, Called, Entry
from .read_atif import UNGRADED, Extra, is_atif

_KNOWN = "ATIF, Claude Code, Codex, Gemini CLI, Copilot CLI, Aider, SWE-agent, mini-swe-agent, OpenHands or OpenAI chat"
_HOLDERS = (
    *("steps", "messages", "history", "trajectory", "conversations", "events", "responses_create_params"),
    *("timeline", aider.KEY),
)
_PATCHES = ("submission", "git_patch", "model_patch", "patch")
_OUTCOMES = ("resolved", "reward", "verified", "success")


@dataclass(frozen=True)
class Events:
    """A format in which a log is a series of events."""

    name: str
    has: Callable[[dict[str, Any]], bool]
    read: Callable[[list[Any]], Iterator[Entry]]
    starts_anew: Callable[[dict[str, Any], dict[str, Any]], bool] = lambda event, last: False


_EVENTS = (
    Events("codex", codex.is_event, codex.read, codex.starts_anew),
    Events("claude-code", claude_code.is_event, claude_code.read, claude_code.starts_anew),
    Events("gemini-cli", gemini.is_event, gemini.read, gemini.starts_anew),
    Events("copilot-cli", copilot.is_event, copilot.read, copilot.starts_anew),
    Events("openhands-sdk", openhands.is_sdk_event, openhands.read_sdk),
    Events("openhands", openhands.is_event, openhands.read),
    Events("chat", chat.is_message, chat.read),
)


def holds_a_log(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and any(key in value for key in _HOLDERS))


def events_of(value: Any) -> Events | None:
    """The format of which this is one event."""
    if not isinstance(value, dict) or holds_a_log(value):
        return None
    return next((events for events in _EVENTS if events.has(value)), None)


def read_log(value: Any) -> Trajectory:
    """Its `scaffold` is the name of the format. Raises Unusable."""
    name, entries = _entries(value)
    # Datasets and harnesses keep the outcome and the final patch beside the log, or one level down.
    record = value if isinstance(value, dict) else {}
    holders = [record, *(record.get(key) for key in ("info", "metadata", "test_result", "report"))]
    facts = {key: item for holder in holders if isinstance(holder, dict) for key, item in holder.items()}
    patch = next((text for key in _PATCHES if isinstance(text := facts.get(key), str) and "diff --git" in text), "")
    ending: list[Entry] = [Called(FINAL_DIFF, FINAL_DIFF, {}), Answered(FINAL_DIFF, patch)] if patch else []
    trajectory = assemble(chain(entries, ending), name)
    extra = record["extra"] if name == "atif" and isinstance(record.get("extra"), dict) else {}
    if "termrise" in extra:
        ours = validated(Extra, extra).termrise
        trajectory = replace(trajectory, task=ours.task, family=ours.family, verdict=ours.verdict, stop=ours.stop)
        instruction = ours.instruction or trajectory.instruction
        return replace(trajectory, instruction=instruction, wrappers=ours.wrappers, privileged=ours.privileged)
    facts |= extra
    return replace(trajectory, task=str(facts.get("instance_id") or ""), verdict=_verdict(facts))


def _entries(value: Any) -> tuple[str, Iterator[Entry]]:
    if is_atif(value):
        return "atif", atif.read(value)
    if isinstance(value, dict) and swe_agent.is_log(value):
        return "swe-agent", swe_agent.read(value)
    if isinstance(value, dict) and isinstance(value.get(aider.KEY), str):
        return "aider", aider.read(value[aider.KEY])
    if isinstance(value, dict) and gemini.is_log(value):
        return "gemini-cli", gemini.read([value, *value["messages"]])
    if isinstance(value, dict) and copilot.is_log(value):
        return "copilot-cli", copilot.read(value["timeline"])
    if chat.messages_in(value):
        mini = isinstance(value, dict) and str(value.get("trajectory_format")).startswith("mini-swe-agent")
        return "mini-swe-agent" if mini else "chat", chat.read(value)
    places = [value.get(key) for key in ("history", "events", "trajectory")] if isinstance(value, dict) else [value]
    for listed in places:
        if not isinstance(listed, list):
            continue
        events = [event for item in listed for event in (item if isinstance(item, list) else [item])]  # once, pairs
        formats = {found.name: found for found in map(events_of, events) if found}
        if len(formats) > 1:
            raise Unusable(f"it mixes the events of {' and '.join(formats)}; keep one session in a file")
        for name, found in formats.items():
            return name, found.read([event for event in events if events_of(event)])
    raise Unusable(f"it is in no known format; expected a log of {_KNOWN}")


def _verdict(facts: dict[str, Any]) -> Verdict:
    for key in _OUTCOMES:
        if isinstance(outcome := facts.get(key), int | float):
            return Verdict("pass") if outcome >= 1 else Verdict("fail", reason=f"its {key} is {outcome}")
    status = facts.get("exit_status")
    if isinstance(status, str) and status and status.lower() not in ("submitted", "completed", "finished", "success"):
        return Verdict("fail", reason=f"its exit_status is {status}")
    return UNGRADED
