"""Pairs a log's calls with their answers, and makes a trajectory of them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..trajectory import Call, Keys, Trajectory, Turn
from .content import Unusable
from .entries import Answered, Called, Entry, Said, Started
from .framing import answered
from .read_atif import TERMINUS, UNGRADED, shell_command
from .screens import calls_on, login_on
from .spelled import from_python

_INJECTED = re.compile(
    r"\s*(?:<(?:command-|local-command-|bash-|environment_context|user_instructions|permissions|turn_aborted|ide_|task-n)"
    r"|Caveat: |# AGENTS\.md |\[Request interrupted|Please continue working on the task|This session is being continued"
    r"|Please always provide EXACTLY ONE|Here is a demonstration|Here are the answers the other agent"
    r"|<session_context>|\Z)"
)
_REQUESTS = [
    TERMINUS,
    re.compile(
        r"(?s)<(?:pr|issue)_description>\s*(?:Consider the following PR description:)?(.*?)</(?:pr|issue)_description>"
    ),
    re.compile(r"(?s)\nISSUE:\n(.*)\nINSTRUCTIONS:\n"),
    re.compile(r"(?s)\APlease solve this issue: (.*?)\n+You can execute bash commands"),
]
_FOLDER = re.compile(r"(?:\(Current directory: |<cwd>|@[\w.-]+:(?=/\S*[#$]))(/[^\n)<#$]*)")
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:")
_UPLOADED = re.compile(r"<uploaded_files>\s*(/\S+)\s*</uploaded_files>")


@dataclass
class _Reply:
    text: str = ""
    calls: list[Called] = field(default_factory=list)
    answers: dict[int, Answered] = field(default_factory=dict)
    follow_up: str = ""


def assemble(entries: Iterable[Entry], agent: str) -> Trajectory:
    """Raises Unusable."""
    replies: list[_Reply] = []
    waiting: dict[str | None, tuple[_Reply, int]] = {}
    opening = system = workdir = ""
    for entry in entries:
        match entry:
            case Started(folder):
                workdir = workdir or folder
            case Said("system", text):
                system = system or text
            case Said("user", text):
                workdir = workdir or ("" if replies else "".join(_FOLDER.findall(text)[-1:]))
                if not _INJECTED.match(text) and replies:
                    replies[-1].follow_up = f"{replies[-1].follow_up}\n\n{text}".strip()
                elif not _INJECTED.match(text):
                    opening = f"{opening}\n\n{text}" if opening else text
            case Said(_, text):
                replies.append(_Reply(text))
            case Called():
                if not replies or replies[-1].answers or replies[-1].follow_up:
                    replies.append(_Reply())
                waiting[entry.id] = replies[-1], len(replies[-1].calls)
                replies[-1].calls.append(entry)
            case Answered() if entry.id is not None and entry.id in waiting:
                reply, index = waiting.pop(entry.id)
                reply.answers[index] = entry
            case Answered(None) if replies:
                answers = replies[-1].answers
                answers[next(index for index in range(len(answers) + 1) if index not in answers)] = entry
    if not replies:
        raise Unusable("the agent never replies in it")
    request = next((found[1] for pattern in _REQUESTS if (found := pattern.search(opening))), opening).strip()
    screens = [opening, *(answer.text for reply in replies if _typed(reply) for answer in reply.answers.values())]
    login = next(filter(None, map(login_on, screens)), "")
    turns = tuple(_turn(reply, login) for reply in replies)
    folders = (call.folder_before or call.folder_after for turn in turns for call in turn.calls)
    workdir = workdir or "".join(_UPLOADED.findall(opening)[:1]) or next(filter(_ABSOLUTE.match, folders), "")
    opening = "" if opening == request else opening
    return Trajectory("", "", request, agent, turns, "claimed", UNGRADED, system, opening, workdir=workdir)


def _typed(reply: _Reply) -> list[str]:
    return [keys for call in reply.calls if isinstance(keys := call.arguments.get("keystrokes"), str)]


def _turn(reply: _Reply, login: str) -> Turn:
    observation, typed = "\n".join(reply.answers[index].text for index in sorted(reply.answers)), _typed(reply)
    calls = tuple(calls_on(observation, typed, login) if typed else _calls(reply))
    commands = tuple(
        call.arguments["command"] if call.tool == "bash" else f"# {call.tool} {json.dumps(call.arguments, default=str)}"
        for call in calls
    )
    failed, keys = any(call.exit_code for call in calls), tuple(map(Keys, typed))
    return Turn(reply.text, commands, observation, failed, keys=keys, calls=calls, follow_up=reply.follow_up)


def _calls(reply: _Reply) -> Iterator[Call]:
    for index, called in enumerate(reply.calls):
        if "ipython" in called.tool and isinstance(code := called.arguments.get("code"), str):
            called = from_python(called.id, code)
        call = Call(called.tool, called.arguments, folder_before=called.folder)
        if (command := shell_command(called.tool, called.arguments)) is not None:
            folder = called.arguments.get("workdir") or called.arguments.get("directory") or called.folder
            call = Call("bash", {**called.arguments, "command": command}, folder_before=str(folder))
        if call.arguments.get("is_input") in (True, "true") or (command is None and call.tool == "bash"):
            call = replace(call, tool="input")
        yield answered(call, reply.answers[index]) if index in reply.answers else call
