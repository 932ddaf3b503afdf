"""What the calls of editors, viewers and search tools tell of files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....logs.entries import FINAL_DIFF
from ....paths import absolute
from ....trajectory import Call
from .diffs import Locate, read_diff, read_patch
from .edits import Append, Change, Edit, Overwrite, Replace, Splice
from .events import Edited, Event, Missing, Named, Ran, Seen
from .listings import read_paths
from .output import ExpectedOutput
from .text import Text, split
from .views import HIT, read_hits

_EDITORS = ("str_replace_editor", "str_replace_based_edit_tool", "file_editor", "text_editor")
_READ_LIMIT = 2000
_FAILURE = re.compile(
    r"\s*\[?(?:ERROR|Error|<tool_use_error>|Your proposed edit|No exact match|No replacement|Invalid |Parameter |Failed"
    r"|apply_patch verification failed|patch rejected|The user doesn't want|The path \S+ (?:does not|is not)"
    r"|(?:Warning: )?File (?:\S+ )?(?:not found|does not exist|already exists)|No file open|Usage: |Traceback"
    r"|Your edit was not applied|Found \d+ occurrences|The string .* was not found)"
)
_UNREAD = re.compile(r"(?!\d).*(?:no such file|permission denied|is a directory).*", re.IGNORECASE)
_WINDOW = re.compile(r"^\[File: (.+?) \((\d{1,9}) lines total(?: after edit)?\)\]$", re.MULTILINE)
_WINDOW_ROW = re.compile(r"(\d{1,9})[:|](.*)", re.DOTALL)
_ROW = re.compile(r" *(\d{1,9})(?:[\t→]|$)(.*)", re.DOTALL)
_OTHER_ROW = re.compile(r" *L?(\d{1,9})(?: ?\| ?|: ?)(.*)", re.DOTALL)
_PART = re.compile(
    r"\s*IMPORTANT: The file content has been truncated\.\nStatus: Showing lines (\d{1,9})-\d+ of \d+ .*?---\n", re.S
)
_READERS = ("view", "read", "read_file", "readfile", "read_text_file", "view_file")
_RANGES = {"offset", "limit", "start_line", "end_line", "start", "end", "head", "tail", "view_range", "line_range"}
_WRITING = re.compile(r"edit|write|replace|insert|append|creat|patch")


def failed(call: Call) -> bool:
    return bool(call.exit_code or (not call.details.get("unnumbered") and _FAILURE.match(call.output or "")))


def read_tool(call: Call, locate: Locate) -> Iterator[Event]:
    tool, output = call.tool.lower(), ExpectedOutput(call.output or "", call.ends)
    action = str(call.arguments.get("command")) if tool in _EDITORS else tool
    window = _WINDOW.search(output.text)
    named = _text(call, "file_path", "path", "filePath", "absolute_path", "file_name", "filename", "notebook_path")
    named = named or _text(call, "target_file", "dir_path")
    path = locate(window[1] if window else named or "")
    if tool == "python":
        yield Ran(_text(call, "code") or "")
    elif tool in (FINAL_DIFF, "submit"):
        yield from read_diff(output.text, locate, False, False)
    elif failed(call):
        absent = re.search(r"does not exist|not found\.?$", output.text[:300]) and action in ("view", "read", "open")
        yield from [Missing(path)] if absent and named else []
    elif tool in ("apply_patch", "applypatch"):
        for event in read_patch(_text(call, "input", "patch") or "", locate):
            yield Edited(event.path, Edit()) if call.output is None and isinstance(event, Edited) else event
    elif action in _READERS and named:
        yield from _view(call, path, output, locate)
    elif tool == "list_directory":
        yield from _entries(path, output.lines())
    elif tool in ("glob", "find_file", "ls", "grep", "search_dir", "search_file"):
        yield from _search(call, tool, output, locate)
    else:
        if _WRITING.search(action) and (named or window):
            yield from _edit(call, action, path)
            if call.output is not None and not window and (lines := _numbered(output.lines())):
                yield Seen(path, Text(lines, exact=False))
        elif tool in ("task", "agent", "input", "write_stdin") and call.arguments.get("subagent_type") != "Explore":
            yield Ran()
        if window:
            rows = replace(output, text=output.text[window.end() :].partition("\n[File: ")[0]).lines()
            total = int(window[2])
            lines = {number: line for number, line in _numbered(rows, _WINDOW_ROW).items() if number <= total}
            yield Seen(path, Text(lines, total, exact=False))


def _text(call: Call, *names: str) -> str | None:
    return next((value for name in names if isinstance(value := call.arguments.get(name), str)), None)


def _number(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"-?\d{1,6}", str(value)) else None


def _numbered(rows: list[str], pattern: re.Pattern[str] = _ROW) -> dict[int, str]:
    return {int(row[1]): row[2] for row in map(pattern.fullmatch, rows) if row}


def _view(call: Call, path: str, output: ExpectedOutput, locate: Locate) -> Iterator[Event]:
    if "files and directories up to" in output.text[:80]:
        yield Named(path, "folder")
        yield from read_paths([row for row in output.lines() if row.startswith("/")], locate)
        return
    if call.output is None or (not call.details.get("unnumbered") and _UNREAD.fullmatch(output.text.strip())):
        return
    yield Named(path, "file")
    file = call.details.get("file")
    if isinstance(file, dict) and isinstance(content := file.get("content"), str) and content:
        first, total = _number(file.get("startLine")) or 1, _number(file.get("totalLines"))
        rows = content.split("\n")
        if first + len(rows) - 1 == total and not output.cut:
            text = Text.at(first, split(content), to_end=True, exact=True)
            yield Seen(path, replace(text, newline=content.endswith("\n")))
        else:
            yield Seen(path, Text.at(first, rows[: -1 if output.cut else None], exact=True))
        return
    lines, span = _numbered(output.lines()), call.arguments.get("view_range") or ()
    if call.tool.lower() not in _EDITORS and call.tool != "Read":  # those two always number the lines
        lines = {} if call.details.get("unnumbered") else _numbering(output.lines(), path, len(call.arguments) > 1)
        if not lines:
            yield Seen(path, _unnumbered(call, output))
            return
    span = re.findall(r"-?\d+", span) if isinstance(span, str) else span
    last = _number(span[-1]) if isinstance(span, list) and span else None
    if call.tool.lower() not in _EDITORS:
        last = min(lines, default=1) + (_number(call.arguments.get("limit")) or _READ_LIMIT) - 1
        lines = {number: line for number, line in lines.items() if len(line) < _READ_LIMIT}
    total = max(lines, default=0)
    numbered = len(lines) >= len(output.lines()) - 2
    if lines and numbered and not output.cut and (last in (None, -1) or total < (last or 0)):
        # These tools number what follows the final newline as one more line.
        newline = True if not lines[total] and lines.pop(total) == "" else None
        yield Seen(path, Text(lines, total - bool(newline), newline, exact=False))
    elif (lines and numbered) or output.cut:
        yield Seen(path, Text(lines, exact=False))
    elif call.arguments.get("impl_source") in ("default", None) and "start" in call.arguments and not span:
        yield Seen(path, replace(Text.of(output.text), exact=False))


def _numbering(rows: list[str], path: str, may_skip: bool) -> dict[int, str]:
    """The lines by number, if a viewer numbered them: all but a frame of two, without a gap."""
    opening = rf"[\d\s<(\[`=-]|L\d|$|.*(?:{re.escape(path.rpartition('/')[2])}|\b[Ll]ines\b)"
    for pattern in (_ROW, _OTHER_ROW):
        lines = _numbered(rows, pattern)
        framed = len(lines) == len(rows) or (len(lines) >= len(rows) - 2 and re.match(opening, rows[0]))
        first = min(lines, default=1) if may_skip else 1
        if framed and any(lines.values()) and list(lines) == list(range(first, first + len(lines))):
            return lines
    return {}


def _unnumbered(call: Call, output: ExpectedOutput) -> Text:
    if part := _PART.match(output.text):
        return Text.at(int(part[1]), replace(output, text=output.text[part.end() :]).parts()[0])
    ranges = {name: value for name, value in call.arguments.items() if name in _RANGES and value is not None}
    from_start = ranges.get("start_line", 1) == 1 and ranges.keys() <= {"start_line", "end_line", "limit", "head"}
    if not output.cut and (call.details.get("unnumbered") or (from_start and ranges.keys() <= {"start_line"})):
        return replace(Text.of(output.text), exact=output.ends == "exact")
    return Text.at(1, output.parts()[0]) if from_start else Text(loose=tuple(output.parts()), exact=False)


def _entries(folder: str, rows: list[str]) -> Iterator[Event]:
    """A folder's listing, with one name in a row."""
    yield Named(folder, "folder")
    for row in (row for row in rows if not re.match(r"Directory |\(\d+ .*ignored\)|$", row)):
        name = re.sub(r"^\[(?:DIR|FILE)\] | \(\d+ bytes\)$", "", row)
        is_folder = row.startswith("[DIR] ") or row.endswith("/")
        yield Named(absolute(folder, name), "folder" if is_folder else "unknown" if name == row else "file")


def _edit(call: Call, action: str, path: str) -> Iterator[Event]:
    before = call.details.get("originalFile", call.details.get("originalFileContents"))
    created = call.details.get("type") == "create" or action in ("create", "create_file")
    if created or (call.output or "").startswith("File created successfully"):
        yield Missing(path, created=True)
    elif isinstance(before, str) and before:  # some versions leave it empty
        yield Seen(path, Text.of(before))
    elif call.details.get("type") == "update":
        yield Named(path, "file")
    yield from (Edited(path, edit if call.output is not None else Edit()) for edit in _edits(call, action))


def _edits(call: Call, action: str) -> Iterator[Edit]:
    arguments = call.arguments
    old = _text(call, "old_string", "old_str", "oldString", "to_replace", "search")
    new = _text(call, "new_string", "new_str", "newString", "new_content", "replace", "replacement_text", "insert_text")
    content = _text(call, "content", "file_text", "text")
    start, end = (_number(arguments.get(f"{name}_line", arguments.get(name))) for name in ("start", "end"))
    after, at = _number(arguments.get("insert_line", arguments.get("line"))), _number(arguments.get("line_number"))
    if isinstance(several := arguments.get("edits"), list):
        for each in several:
            yield from _edits(replace(call, arguments=each), "edit") if isinstance(each, dict) else [Change()]
    elif action in ("create", "create_file") or (action in ("write", "write_file") and content is not None):
        yield Overwrite(_text(call, "file_text") or content or "")
    elif old is not None and action != "insert":
        everywhere = arguments.get("replace_all") in (True, "true", "True")
        yield Replace(old, new or "", everywhere) if old else Overwrite(new or "")
    elif content is not None and (action == "append_file" or (action == "insert" and after is None)):
        yield Append(content.removesuffix("\n") + "\n")
    elif (added := content if new is None else new) is None:
        yield Change()
    elif action.startswith("insert") and (after is not None or at):
        whole = tuple(added.split("\n")) if "insert_line" in arguments else split(added)
        yield Splice(max(1, at or (after or 0) + 1), 0, whole)
    elif start and end and 0 < start <= end:
        yield Splice(start, end - start + 1, split(added))
    else:
        yield Change()


def _search(call: Call, tool: str, output: ExpectedOutput, locate: Locate) -> Iterator[Event]:
    rows, searched = output.lines(), _text(call, "path") or ""
    if tool == "grep" and call.arguments.get("output_mode") == "content":
        if rows and all(re.match(r"\d+[:-]|--$", row) for row in rows) and searched:
            yield Seen(locate(searched), Text(_numbered(rows, HIT), exact=False))
        elif "." not in searched.rstrip(".").rpartition("/")[2]:
            numbered = any(re.match(r"[^:]+:\d+:", row) for row in rows)
            yield from read_hits(output, locate, bool(call.arguments.get("-n", numbered)))
    elif tool == "search_file" and (
        header := re.match(r"\[?Found \d+ matches for .* in (.+?)[:\]]$", output.text, re.M)
    ):
        found = (re.fullmatch(r"Line (\d{1,9}):(.*)", row) for row in rows)
        yield Seen(locate(header[1]), Text(loose=tuple((row[2],) for row in found if row)))
    elif tool == "ls":
        above: list[str] = []
        for branch in filter(None, (re.fullmatch(r"( *)- (.+)", row) for row in rows)):
            above[len(branch[1]) // 2 :] = [branch[2]]
            yield from read_paths(["".join(above)], locate, "file")
    elif call.arguments.get("output_mode") != "count":
        paths = (re.sub(r" \(\d+ matches\)$", "", row) for row in rows)
        yield from read_paths([path for path in paths if path.startswith("/") or " " not in path], locate, "file")
