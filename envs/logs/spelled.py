"""Tool calls that are spelled out as text: in a reply, in SWE-agent's commands, or in Python."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..terminal.replies import read_json, read_xml
from .entries import Answered, Called, Entry, Said, as_arguments
from .write_atif import KEYS_TOOL

_FENCE = re.compile(r"^```(?:bash|sh|shell|mswea_bash_command)? *\r?\n(.*?)\r?\n``` *\r?$", re.MULTILINE | re.DOTALL)
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)(?:</function>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_TAGGED = re.compile(r"<(execute_bash|execute_ipython|tool_call)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_POSITIONS = {
    "open": ("path",),
    "create": ("path",),
    "edit": ("search", "replace", "replace_all"),
    "insert": ("text", "line"),
    "str_replace_editor": ("command", "path"),
    "open_file": ("path",),
    "create_file": ("path",),
    "edit_file_by_replace": ("file_name", "to_replace", "new_content"),
    "insert_content_at_line": ("file_name", "line_number", "content"),
    "append_file": ("file_name", "content"),
    "edit_file": ("file_name", "start", "end", "content"),
    "file_editor": ("command", "path"),
} | dict.fromkeys(("goto", "goto_line", "scroll_up", "scroll_down", "submit"), ())
_POSITIONS |= dict.fromkeys(("find_file", "search_dir", "search_file", "filemap"), ())


def with_spelled_calls(entries: Iterable[Entry]) -> Iterator[Entry]:
    """In a log with no calls of its own, replies hold the commands. Results can come as the user's messages."""
    entries = list(entries)
    spelled = not any(isinstance(entry, Called) for entry in entries)
    windows = any(isinstance(entry, Said) and "(Open file: " in entry.text for entry in entries)
    last: Entry | None = None
    for entry in entries:
        if isinstance(entry, Said) and entry.role == "user" and isinstance(last, Called):
            entry = Answered(None, entry.text)
        yield (last := entry)
        if spelled and isinstance(entry, Said) and entry.role == "agent":
            for call in _in_reply(entry.text.rpartition("</think>")[2], windows):
                yield (last := call)


def _in_reply(text: str, windows: bool) -> list[Called]:
    if not (typed := (read_xml if "<response>" in text else read_json)(text)).error:
        return [Called(None, KEYS_TOOL, {"keystrokes": keys}) for keys in [key.text for key in typed.keys] or [""]]
    if function := _FUNCTION.search(text):
        return [Called(None, function[1], dict(_PARAMETER.findall(function[2])))]
    if tagged := _TAGGED.search(text):
        if tagged[1] == "tool_call":
            call = as_arguments(tagged[2])
            return [Called(None, str(call.get("name")), as_arguments(call.get("arguments")))]
        return [from_python(None, tagged[2]) if "ipython" in tagged[1] else _bash(tagged[2].strip())]
    if fences := _FENCE.findall(text):
        return [from_action(fences[-1]) if windows else _bash(fences[-1].strip())]
    return []


def from_action(action: str) -> Called:
    """One of SWE-agent's own commands, or else one for the shell."""
    action = action.strip()
    if ranged := re.fullmatch(r"edit (\d+):(\d+)[^\n]*\n(.*?)\n?end_of_edit", action, re.DOTALL):
        return Called(None, "edit", {"start_line": ranged[1], "end_line": ranged[2], "replacement_text": ranged[3]})
    if (name := (action.split(maxsplit=1) or [""])[0]) not in _POSITIONS:
        return _bash(action)
    try:
        words = shlex.split(action)[1:]
    except ValueError:
        return Called(None, name, {})
    arguments: dict[str, Any] = dict(zip(_POSITIONS[name], words, strict=False))
    for at, word in enumerate(words if name == "str_replace_editor" else ()):
        if word == "--view_range":
            arguments["view_range"] = words[at + 1 : at + 3]
        elif word in ("--file_text", "--old_str", "--new_str", "--insert_line"):
            arguments[word[2:]] = "".join(words[at + 1 : at + 2])
    return Called(None, name, arguments)


def from_python(id: str | None, code: str) -> Called:
    """A call of one of OpenHands' editing functions, or else code. It is parsed, and never run."""
    with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        match ast.parse(code.strip()).body:
            case [ast.Expr(ast.Call(ast.Name("print"), [ast.Call() as call]))] | [ast.Expr(ast.Call() as call)]:
                if isinstance(call.func, ast.Name) and call.func.id in _POSITIONS:
                    arguments = dict(zip(_POSITIONS[call.func.id], map(ast.literal_eval, call.args), strict=False))
                    for keyword in call.keywords:
                        value = ast.literal_eval(keyword.value)
                        arguments |= {keyword.arg: value} if keyword.arg else value
                    return Called(id, call.func.id, arguments)
    return Called(id, "python", {"code": code})


def _bash(command: str) -> Called:
    return Called(None, "bash", {"command": command})
