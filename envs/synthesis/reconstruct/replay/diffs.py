"""Unified diffs, and the patches of Codex's `apply_patch`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from .edits import Append, Overwrite, Replace
from .events import Diffed, Edited, Event, Hunk, Moved, Named, Removed
from .output import pieces
from .text import Text, joined

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_SECTION = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n", re.MULTILINE)
_CONTEXT = 3
Locate = Callable[[str], str]


def read_diff(output: str, locate: Locate, index: bool, exact: bool, usual_context: bool = True) -> Iterator[Diffed]:
    parts = pieces(output)
    for part in parts:
        for section in re.split(r"^diff --git .*\n", part, flags=re.MULTILINE)[1:]:
            header, _, body = section.partition("\n@@ ")
            if old := re.search(r"^--- a/(.+?)\t?$", header, re.MULTILINE):
                text, hunks, uncut = _hunks(f"@@ {body}".split("\n"), exact, usual_context)
                yield Diffed(locate(old[1]), text, hunks if uncut and len(parts) == 1 else (), index)
            elif new := re.search(r"^\+\+\+ b/(.+?)\t?$", header, re.MULTILINE):
                yield Diffed(locate(new[1]), None, (), index)


def _hunks(rows: list[str], exact: bool, usual_context: bool) -> tuple[Text, tuple[Hunk, ...], bool]:
    lines: dict[int, str] = {}
    hunks, uncut, total, newline = [], True, None, None
    for at, header in ((at, found) for at, row in enumerate(rows) if (found := _HUNK.match(row))):
        old_count, new_count = int(header[2] or 1), int(header[4] or 1)
        old, new, context, marks = list[str](), list[str](), 0, "\\"
        for row in rows[at + 1 : at + 3 + old_count + new_count]:
            if row.startswith("\\"):
                newline = False if marks[-1] != "+" else newline
            elif (len(old), len(new)) == (old_count, new_count) or row[:1] not in " +-":
                break
            else:
                old += [row[1:]] if row[:1] != "+" else []
                new += [row[1:]] if row[:1] != "-" else []
                context, marks = 0 if row[:1] in ("+", "-") else context + 1, row[:1] or " "
        hunk = Hunk(int(header[1]) + (not old_count), tuple(old), int(header[3]) + (not new_count), tuple(new))
        uncut &= (len(old), len(new)) == (old_count, new_count)
        total = hunk.old_start + old_count - 1 if uncut and usual_context and context < _CONTEXT else None
        lines |= dict(enumerate(old, hunk.old_start))
        hunks.append(hunk)
    text = Text(lines, total, exact=exact)
    return text if total is None else replace(text, newline=newline is None), tuple(hunks), uncut


def read_patch(patch: str, locate: Locate) -> Iterator[Event]:
    _, *sections = _SECTION.split(patch.partition("\n*** End Patch")[0] + "\n")
    for action, name, body in zip(sections[::3], sections[1::3], sections[2::3], strict=True):
        path = locate(name.strip())
        if action == "Add":
            yield Edited(path, Overwrite(joined(row[1:] for row in body.split("\n") if row.startswith("+"))))
            continue
        yield Named(path, "file")
        for hunk in re.split(r"^@@.*\n", body, flags=re.MULTILINE):
            rows = [row for row in hunk.split("\n")[:-1] if not row.startswith("***")]
            old, new = (joined(row[1:] for row in rows if row[:1] != other) for other in "+-")
            if old != new:
                yield Edited(path, Replace(old, new) if old else Append(new))
        if action == "Delete":
            yield Removed(path)
        elif target := re.match(r"\*\*\* Move to: (.+)", body):
            yield Moved(path, locate(target[1].strip()))
