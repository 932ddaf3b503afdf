"""Reads and writes Terminus-2's two forms of reply. What is accepted here, Harbor's parsers accept too."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..trajectory import Keys

MAX_WAIT_S = 60.0
_KEYSTROKES = re.compile(r"<keystrokes([^>]*)>(.*?)</keystrokes>", re.DOTALL)
_THOUGHTS = re.compile(r"<(analysis|plan)>.*?</\1>", re.DOTALL)


@dataclass(frozen=True)
class Parsed:
    keys: tuple[Keys, ...] = ()
    claim: bool = False
    error: str = ""
    warning: str = ""
    whole: bool = False
    """Whether the reply's format is closed, and only prose follows it."""


def read_json(text: str) -> Parsed:
    if (start := text.find("{")) < 0 or text.count('"', 0, start) % 2 or "}" in text[:start] or "\\" in text[:start]:
        return Parsed(error="the reply must be one JSON object")
    try:
        reply, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        return Parsed(error=f"the JSON is not valid ({error})")
    if missing := [name for name in ("analysis", "plan", "commands") if name not in reply]:
        return Parsed(error=f"the object has no {' and no '.join(missing)}")
    commands, claim = reply["commands"], reply.get("task_complete")
    if not isinstance(commands, list) or not all(isinstance(c, dict) and "keystrokes" in c for c in commands):
        return Parsed(error='"commands" must be a list of objects, each with "keystrokes"')
    if not all(isinstance(command["keystrokes"], str) for command in commands):
        return Parsed(error='"keystrokes" must be a string')
    keys = [Keys(command["keystrokes"], waiting_s(command.get("duration"))) for command in commands]
    claim = claim.lower() in ("true", "1", "yes") if isinstance(claim, str) else bool(claim)
    return Parsed(tuple(keys), claim, warning=_warning(text[:start] + text[end:], keys), whole="{" not in text[end:])


def read_xml(text: str) -> Parsed:
    """The text inside a tag is taken as it is, with no entity decoded."""
    before, _, rest = text.partition("<response>")
    body, closed, after = rest.partition("</response>")
    if not body.strip():
        return Parsed(error="the reply must be inside <response> and </response>")
    claim = bool(re.search(r"<task_complete>\s*true\s*</task_complete>", body, re.IGNORECASE))
    section = re.search(r"<commands>(.*?)</commands>", body, re.DOTALL)
    if not section and not claim and not re.search(r"<commands\s*/>", body):
        return Parsed(error="the reply has no <commands> section")
    found = _KEYSTROKES.findall(section[1] if section else "")
    if len(found) < len(re.findall(r"<keystrokes\b[^>]*(?<!/)>", _THOUGHTS.sub("", body))):
        return Parsed(error="each <keystrokes> must be closed, and be inside the one <commands> section")
    keys = [Keys(typed, _attribute_s(attributes)) for attributes, typed in found]
    missing = [f"There is no <{name}> section." for name in ("analysis", "plan") if f"<{name}" not in body]
    warning = " ".join([*missing, _warning(before + after, keys)]).strip()
    return Parsed(tuple(keys), claim, warning=warning, whole=bool(closed) and "<response" not in after)


def thoughts(text: str) -> tuple[str, str]:
    """(analysis, plan) of a reply in either form, or as Harbor records it. Other prose counts as analysis."""
    with suppress(ValueError, LookupError, RecursionError):
        reply = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        return str(reply["analysis"]), str(reply["plan"])
    if "<response>" in text:
        analysis, plan = (re.search(f"<{name}>(.*?)</{name}>", text, re.DOTALL) for name in ("analysis", "plan"))
        return analysis[1].strip() if analysis else "", plan[1].strip() if plan else ""
    first, *rest = re.split(r"(?:^|\n)Plan: ", text.removeprefix("Analysis: "), maxsplit=1)
    return first, "".join(rest)


def as_commands(keys: Sequence[Keys]) -> tuple[str, ...]:
    return tuple(key.text.removesuffix("\n") for key in keys if key.text.strip())


def write_json(analysis: str, plan: str, keys: Sequence[Keys], claim: bool) -> str:
    commands = [{"keystrokes": key.text, "duration": key.wait_s} for key in keys]
    reply = {"analysis": analysis, "plan": plan, "commands": commands} | ({"task_complete": True} if claim else {})
    return json.dumps(reply, ensure_ascii=False)


def write_xml(analysis: str, plan: str, keys: Sequence[Keys], claim: bool) -> str:
    typed = "".join(f'<keystrokes duration="{key.wait_s:g}">{key.text}</keystrokes>\n' for key in keys)
    done = "<task_complete>true</task_complete>\n" if claim else ""
    thoughts = f"<analysis>{analysis}</analysis>\n<plan>{plan}</plan>"
    return f"<response>\n{thoughts}\n<commands>\n{typed}</commands>\n{done}</response>"


def waiting_s(duration: Any) -> float:
    if not isinstance(duration, int | float) or (isinstance(duration, float) and math.isnan(duration)):
        return 1.0
    return float(min(max(duration, 0), MAX_WAIT_S))


def _attribute_s(attributes: str) -> float:
    given = re.search(r"""duration\s*=\s*["']\s*(\d+\.?\d*|\.\d+)\s*["']""", attributes, re.ASCII)
    return waiting_s(given and float(given[1]))


def _warning(outside: str, keys: Sequence[Keys]) -> str:
    warnings = ["Write nothing outside the reply's format."] if outside.strip() else []
    warnings += ["The keystrokes outside it were not typed."] if "keystrokes" in outside else []
    if any(len(key.text) > 8 and not key.text.endswith("\n") for key in keys[:-1]):  # longer than a key's name
        warnings.append("Keystrokes without a final newline join those that follow.")
    return " ".join(warnings)
