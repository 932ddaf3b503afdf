"""Finds each typed command, and its output, on a terminal's screen."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ..terminal.syntax import parse
from ..trajectory import Call

COLUMNS = 160
_KEY_NAME = re.compile(r"[CM]-\S+|Escape|Tab|Up|Down|Left|Right|BSpace")
_LOGIN = re.compile(r"^((?:\([\w.-]+\) )?[\w.-]+)@[\w.-]+:[/~]", re.MULTILINE)


def login_on(screen: str) -> str:
    """How the prompt starts. It must be known, since output with no final newline runs into it."""
    found = _LOGIN.search(screen)
    return found[1] if found else ""


def calls_on(screen: str, keystrokes: Sequence[str], login: str) -> list[Call]:
    text = _unwrapped(screen.replace("\r\n", "\n"))
    prompt = rf"(?:{re.escape(login or 'root')}@[\w.-]+:([/~][^\n#$]*)|bash-\d\.\d)[#$](?: |$)"
    prompts = list(re.finditer(prompt, text, re.MULTILINE))
    ends = [*(following.start() for following in prompts[1:]), len(text)]
    calls, unmatched = [], len(prompts)
    for command in reversed(_commands(keystrokes)):  # a screen can still show earlier commands
        lines = command.split("\n")
        echoes = (text[prompts[at].end() : ends[at]].partition("\n")[0] for at in range(unmatched))
        matching = [at for at, echo in enumerate(echoes) if echo.split() == lines[0].split()]
        if not matching:
            if f"\n> {lines[0]}" not in text:  # or else an open quote swallowed it
                calls.append(Call("bash", {"command": command}))
            continue
        at = unmatched = matching[-1]
        output: str | None = text[prompts[at].end() : ends[at]].partition("\n")[2]
        if len(lines) > 1:
            _, found, rest = f"\n{output}".rpartition(f"\n> {lines[-1]}\n")
            output = rest if found else None
        folder, unfinished = prompts[at][1] or "", at + 1 == len(prompts)
        calls.append(Call("bash", {"command": command}, output, None, "screen", unfinished, folder_before=folder))
    return calls[::-1]


def _unwrapped(screen: str) -> str:
    """A row that is one column short has lost the space at which it wrapped."""
    rows = screen.split("\n")
    joins = ({COLUMNS: "", COLUMNS - 1: " "}.get(len(row), "\n") for row in rows)
    return "".join(row + join for row, join in zip(rows, joins, strict=True)).removesuffix("\n")


def _commands(keystrokes: Sequence[str]) -> list[str]:
    """What the shell reads at each of its prompts."""
    commands, typed = [], ""
    for keys in keystrokes:
        typed = "" if _KEY_NAME.fullmatch(keys.strip()) else typed + ("\n" if keys == "Enter" else keys)
        if typed.endswith("\n"):
            lines, root = typed.split("\n"), parse(typed)
            nodes = [] if root.has_error else root.named_children
            starts = [b.start_point.row for a, b in pairwise(nodes) if b.start_point.row > a.end_point.row]
            commands += ["\n".join(lines[start:end]).strip() for start, end in pairwise([0, *starts, len(lines)])]
            typed = ""
    return list(filter(None, commands))
