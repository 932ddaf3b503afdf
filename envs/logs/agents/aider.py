"""Aider's chat history. It is Markdown, in which the user's lines start with `####`, and Aider's own with `>`."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ..entries import Answered, Called, Entry, Said

HIDDEN_NAME = ".aider.chat.history.md"
KEY = "aider_chat_history"
_START = "# aider chat started at "
_BLOCK = re.compile(r"^<{5,9} SEARCH *\n(.*?)^={5,9} *\n(.*?)^>{5,9} REPLACE *$", re.MULTILINE | re.DOTALL)
_FENCED = re.compile(r"^(`{3,4})[^\n`]*\n(.*?)^\1 *$", re.MULTILINE | re.DOTALL)
_Edit = tuple[str, str, dict[str, str]]
"""A path, a tool, and the tool's other arguments."""


def is_history(path: Path) -> bool:
    if path.suffix.lower() != ".md" or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return re.search(rb"(?m)^(?:\xef\xbb\xbf)?" + _START.encode(), file.read(1 << 16)) is not None


def read(text: str) -> Iterator[Entry]:
    """Files are added before anything is asked, but a trajectory begins with its request."""
    entries = list(_entries(text))
    first = next((at for at, entry in enumerate(entries) if isinstance(entry, Said) and entry.role == "user"), 0)
    return iter([*entries[first : first + 1], *entries[:first], *entries[first + 1 :]])


def _entries(text: str) -> Iterator[Entry]:
    reply = ""
    for role, lines in groupby(_lines(text), key=lambda line: line[0]):
        said = "\n".join(line for _, line in lines)
        if role == "user":
            reply = ""
            yield from _typed(said.strip())
        elif role == "aider":
            yield from _reported(said, reply)
        elif said.strip():
            yield Said("agent", reply := said.strip() + "\n")


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line with whose it is. Inside a fence, a line that starts with `>` or `####` is still the model's."""
    fence, role = "", "aider"
    for line in text.split("\n"):
        marked = re.fullmatch(r"(####|>) (.*)  |(####|>) *", line)
        if line.startswith(_START):
            fence, role = "", "aider"
        elif marked and (not fence or line.startswith(("> Tokens: ", "> ^C"))):
            fence, role = "", "user" if line[0] == "#" else "aider"
            yield role, marked[2] or ""
        elif not fence and line.startswith(("#### ", "> ")) and role != "agent":  # saved without its final spaces
            yield (role := "user" if line[0] == "#" else "aider"), line.partition(" ")[2]
        elif not fence and re.match(r"> (Tokens: |Applied edit to )", line):
            yield (role := "aider"), line[2:]
        else:
            if found := re.match(r"`{3,}", line):
                fence = "" if line.strip() == fence else fence or found[0]
            role = "agent" if line.strip() else "aider" if role == "user" else role
            yield role, line


def _typed(said: str) -> Iterator[Entry]:
    if command := re.fullmatch(r"(?:/run |/test |!)(.+)", said):
        yield Called(None, "bash", {"command": command[1]})
    elif not (request := re.sub(r"^/(?:code|architect|ask) ", "", said)).startswith(("/", "<blank>")):
        yield Said("user", request)


def _reported(said: str, reply: str) -> Iterator[Entry]:
    """Only the edits that Aider reports as applied count, less the blocks that it quotes as having failed."""
    failed = {block[1].strip() for block in _BLOCK.finditer(said)}
    paths = re.findall(r"(?m)^Applied edit to (.+)", said)
    for line in said.split("\n"):
        if (added := re.fullmatch(r"Added (\S+) to the chat\.?", line)) and f"empty file {added[1]}" not in said:
            yield from _call("glob", {}, added[1])
        elif applied := re.fullmatch(r"Applied edit to (.+)", line):
            written = _edits(reply, applied[1], paths)
            edits = [edit for edit in written if edit[2].get("old_string", "").strip() not in failed]
            for path, tool, arguments in edits or [(applied[1], "edit", {})]:
                yield from _call(tool, {"path": path, **arguments}, "Applied.")
        elif running := re.fullmatch(r"Running (.+)", line):
            yield Called(None, "bash", {"command": running[1]})


def _call(tool: str, arguments: dict[str, str], output: str) -> Iterator[Entry]:
    yield Called("aider", tool, arguments)
    yield Answered("aider", output)


def _edits(reply: str, path: str, paths: list[str]) -> Iterator[_Edit]:
    """Those of the file, in any of the three forms: blocks to search and replace, a diff, or its whole text."""
    named, end = "", 0
    for block in _BLOCK.finditer(reply):
        named, end = _name_at_end(reply[end : block.start()], paths) or named, block.end()
        if named == path and block[1].strip():
            yield path, "edit", {"old_string": block[1], "new_string": block[2]}
        elif named == path:
            yield path, "append_file", {"content": block[2]}
    for block in _FENCED.finditer(reply) if not end else ():
        for section in re.split(r"(?m)^--- .*\n\+\+\+ (?:b/)?", block[2])[1:]:
            name, *hunks = re.split(r"(?m)^@@.*\n", section)
            for rows in (hunk.splitlines(keepends=True) for hunk in hunks if name.strip() == path):
                old, new = ("".join(row[1:] or "\n" for row in rows if row[0] != other) for other in "+-")
                yield path, "edit", {"old_string": old, "new_string": new}
        if _name_at_end(reply[: block.start()], paths) == path and not block[2].startswith("--- "):
            yield path, "write", {"content": block[2]}


def _name_at_end(text: str, paths: list[str]) -> str:
    """A line with a space is prose, unless it is one of the `paths`."""
    lines = [
        line.strip("#*`: ") for line in text[-500:].split("\n") if line.strip() and not re.match("```|</?\\w+>", line)
    ]
    return lines[-1] if lines and (" " not in lines[-1] or lines[-1] in paths) else ""
