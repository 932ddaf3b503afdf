"""What ls, find, wc and their like tell of files."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .commands import Command
from .diffs import Locate
from .events import ANY, Event, Kind, Listed, Named
from .output import ExpectedOutput
from .views import GREP_VALUES, GREPS

LONG_ROW = re.compile(
    r"([-dlcbps])([-rwxsStT]{9})[.+@]? +\d+ +\S+ +(?:\S+ +)?([\d.,]+[BKMGT]?) +"
    r"(?:\w{3} +\d+ +[\d:]+|\d+ +\w{3} +[\d:]+|[\d-]{10} [\d:.]+(?: [+-]\d{4})?) (.+)"
)
_ONLY_CHOOSE = ("head", "tail", "sort", "uniq", "cat", *GREPS)
_BRANCH = re.compile(r"((?:[│| \xa0][ \xa0]{3})*)[├└|`][─-]{2} (.+)")


def read_listing(commands: Sequence[Command], output: ExpectedOutput, locate: Locate) -> Iterator[Event]:
    first, *filters = commands
    if output.binary or any(
        c.program not in _ONLY_CHOOSE or ({"-n", "-o", "-c"} & {*c.words} and c.program != "head") for c in filters
    ):
        return
    words = set(first.words)
    if first.program == "ls":
        yield from _ls(first, output, locate, not filters)
    elif first.program == "wc":
        yield from _wc(first, output, locate)
    elif first.program == "tree" and not filters and not first.options("L I a")[0].keys() - {"L", "I", "a"}:
        yield from _tree(output, locate)
    elif first.program == "find" and not words & {"-printf", "-ls", "-print0", "-execdir"}:
        if "-exec" not in words or {"grep", "-l"} <= words:
            kind = first.words[first.words.index("-type") + 1 :][:1] if "-type" in words and "-o" not in words else ()
            kinds: dict[tuple[str, ...], Kind] = {("f",): "file", ("d",): "folder"}
            yield from read_paths(output.lines(), locate, kinds.get(kind, "unknown"))
    elif (first.words[:2] == ("git", "ls-files") and len(words) < 4) or (
        first.program in GREPS and {"l", "files", "files-with-matches"} & first.options(GREP_VALUES)[0].keys()
    ):
        yield from read_paths(output.lines(), locate, "file")


def read_paths(rows: Sequence[str], locate: Locate, kind: Kind = "unknown") -> Iterator[Named]:
    for row in rows:
        if row and ": " not in row and row == row.strip():
            yield Named(locate(row), "folder" if row.endswith("/") else kind)


def _ls(command: Command, output: ExpectedOutput, locate: Locate, unfiltered: bool) -> Iterator[Event]:
    options, operands = command.options("I w ignore")
    if options.keys() & {"i", "s", "m", "Q", "Z", "help", "version"}:
        return
    rows, long = output.lines(), bool(options.keys() & {"l", "g", "o", "n"})
    headed = len(operands) > 1 or "R" in options or ANY in "".join(operands)
    if headed and not unfiltered and ("R" in options or any(row.endswith(":") for row in rows)):
        return
    only = operands[0] if operands else "."
    itself = headed or "d" in options or [name for row in rows for name, *_ in _entries(row, long, options)] == [only]
    sections: list[tuple[str | None, list[str]]] = [(None if itself else only, [])]
    for at, row in enumerate(rows):
        if headed and row.endswith(":") and not (at and rows[at - 1]):
            sections.append((row[:-1].strip("'"), []))
        elif row:
            sections[-1][1].append(row)
    for folder, listed in sections[: 1 if output.cut and headed else None]:
        entries = [entry for row in listed for entry in _entries(row, long, options)]
        for name, kind, size, executable in entries:
            if name not in (".", ".."):
                yield Named(locate(posixpath.join(folder or "", name)), kind, size, executable)
        plain = unfiltered and not output.cut and not options.keys() & {"I", "ignore", "hide"}
        if folder is not None and plain and (not long or len(entries) == len(listed) - 1):
            yield Listed(locate(folder), frozenset(name for name, *_ in entries), bool(options.keys() & {"a", "A"}))


def _entries(row: str, long: bool, options: dict[str, str]) -> list[tuple[str, Kind, int | None, bool | None]]:
    marks = "/*@" if "F" in options else "/" if "p" in options else ""
    if long:
        if not (entry := LONG_ROW.fullmatch(row)) or entry[1] not in "-d":
            return []
        name, file = _unquoted(entry[4].strip().rstrip(marks)), entry[1] == "-"
        size = int(entry[3]) if file and entry[3].isdigit() else None
        return [(name, "file" if file else "folder", size, entry[2][2] in "xs" if file else None)]
    names = filter(None, re.split(r"\s*\t\s*| {2,}", row.strip()))
    return [(_unquoted(n.rstrip(marks)), "folder" if n.endswith("/") else "unknown", None, None) for n in names]


def _unquoted(name: str) -> str:
    with suppress(ValueError):
        return "".join(shlex.split(name)) if name.startswith(("'", '"')) else name
    return name


def _wc(command: Command, output: ExpectedOutput, locate: Locate) -> Iterator[Named]:
    options, files = command.options()
    columns = [letter for letter in "lwmc" if letter in options] or list("lwc")
    for row in output.lines() if options.keys() <= {*"lwmc"} else ():
        *counts, name = f"{row} {command.source}".split(maxsplit=len(columns)) or [""]
        if len(counts) == len(columns) and all(re.fullmatch(r"\d{1,15}", count) for count in counts):
            counted, name = dict(zip(columns, map(int, counts), strict=True)), name.strip()
            if name != "total" or name in files:
                yield Named(locate(name), "file", counted.get("c"), newlines=counted.get("l"))


def _tree(output: ExpectedOutput, locate: Locate) -> Iterator[Named]:
    top, *rows = output.parts()[0] or ("",)
    above = [top]
    for branch in filter(None, map(_BRANCH.fullmatch, rows)):
        above[len(branch[1]) // 4 + 1 :] = [branch[2].partition(" -> ")[0]]
        yield Named(locate(posixpath.join(*above)))
