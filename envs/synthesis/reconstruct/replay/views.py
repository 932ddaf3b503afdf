"""What a pipeline of cat, head, tail, sed, nl, awk and grep shows of a file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .commands import Command
from .diffs import Locate
from .events import ANY, Event, Seen, SeenEnd
from .output import ExpectedOutput
from .text import Lines, Text

GREPS = ("grep", "egrep", "fgrep", "rg")
GREP_VALUES = "e f m A B C g t T include exclude exclude-dir glob type max-count context after-context before-context"
_NUMBERED = re.compile(r" *(\d{1,9})(?:\t|→|  |$)(.*)", re.DOTALL)
HIT = re.compile(r"(\d{1,9})[:-](.*)", re.DOTALL)
_RANGE = re.compile(r"(\d{1,9})(?:,(\$|\+?\d{1,9}))?p")
_AWK = re.compile(r"NR(>=?|==)(\d{1,9})(?:(?:&&NR(<=?)|,NR==)(\d{1,9}))?(?:\{print(?:\$0)?\})?")
_NOT_LINES = {*"ocqlLbz", "only-matching", "count", "quiet", "files", "json", "column", "vimgrep"}


@dataclass(frozen=True)
class _Window:
    first: int = 1
    count: int | None = None
    from_end: bool = False
    numbers: re.Pattern[str] | None = None
    filtered: bool = False
    """Whether some lines are left out, or their place is lost."""
    gutter: bool = False
    """Whether lines start with a count that is not their number."""

    @property
    def untouched(self) -> bool:
        return self.first == 1 and not (self.from_end or self.filtered or self.numbers or self.gutter)

    def part(self, first: int, count: int | None) -> "_Window":
        if self.from_end or self.filtered:
            return replace(self, filtered=True)
        limits = [limit for limit in (count, self.count and self.count - first + 1) if limit is not None]
        return replace(self, first=self.first + first - 1, count=min(limits, default=None))


def files_read(command: Command) -> list[str]:
    """Those that must have been there for it to work."""
    files = _through(_Window(), command)[1] if command.program not in (*GREPS, "awk", "sed") else []
    if command.program in ("sort", "uniq", "cut", "tac", "md5sum", "sha256sum", "zcat"):
        files = command.options("k t o d f c" if command.program in ("sort", "cut") else "")[1]
        files = files[:1] if command.program == "uniq" else files
    return [file for file in (*files, command.source) if file not in ("", "-")]


def read_views(commands: Sequence[Command], output: ExpectedOutput, locate: Locate) -> Iterator[Event]:
    first, *filters = commands
    if first.program == "sed" and not filters and (spread := _several_ranges(first, output, locate)):
        yield spread
        return
    window, files = _through(_Window(), first)
    files = files or ([first.source] if first.source else [])
    if first.program in GREPS and window and _names_files(first, files):
        if all(_through(_Window(filtered=True), command) == (_Window(filtered=True), []) for command in filters):
            yield from read_hits(output, locate, bool(window.numbers), files)
        return
    for command in filters:
        window, others = _through(window, command) if window else (None, [])
        window = None if others else window
    if not window or output.binary:
        return
    if first.program in ("head", "tail") and not filters and output.text.startswith("==> "):
        _, *parts = re.split(r"(?:\A|\n)==> (.+) <==(?:\n|\Z)", output.text)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            yield from _seen(locate(name), window, replace(output, text=text))
    elif len(files) == 1 and ANY not in files[0]:
        yield from _seen(locate(files[0]), window, output)


def _through(window: _Window, command: Command) -> tuple[_Window | None, list[str]]:
    """The window after one more command, and the files that the command names. None if it changes the lines."""
    match command.program:
        case "cat":
            options, files = command.options()
            numbered = replace(window, numbers=_NUMBERED) if window.untouched else _recounted(window)
            return window if not options else numbered if set(options) <= {"n", "number"} else None, files
        case "nl":
            options, files = command.options("b w s v n i")
            if options not in ({}, {"b": "a"}):
                return None, files
            return replace(window, numbers=_NUMBERED) if options and window.untouched else _recounted(window), files
        case "head" | "tail":
            options, files = command.options("n c lines bytes")
            amount = options.pop("n", "") or options.pop("lines", "") or "10"
            if options or not re.fullmatch(r"\+?\d{1,9}", amount):
                return None, files
            if command.program == "head":
                return window.part(1, int(amount)), files
            if amount[0] == "+":
                return window.part(max(1, int(amount)), None), files
            whole = window.first == 1 and window.count is None and not window.filtered
            return replace(window, count=int(amount), from_end=True, filtered=not whole), files
        case "sed":
            options, files = command.options("e")
            script = options.pop("e", None) or (files.pop(0) if files else "")
            if set(options) - {"E", "r"} != {"n"}:
                return None, files
            if span := _RANGE.fullmatch(re.sub(r"\s|;\d+q;?$|;$", "", script)):
                return window.part(*_span(span)), files
            patterns = re.fullmatch(r"(?:/[^/]*/|\d+)(?:,(?:/[^/]*/|\+?\d+|\$))?p|\$p", script)
            return replace(window, filtered=True) if patterns else None, files
        case "awk":
            options, (script, *files) = command.options()[0], command.options("F v")[1] or [""]
            if options or not (span := _AWK.fullmatch(script.replace(" ", ""))):
                return None, files
            first = max(1, int(span[2]) + (span[1] == ">"))
            last = int(span[4]) - (span[3] == "<") if span[4] else first if span[1] == "==" else None
            return window.part(first, None if last is None else last - first + 1), files
        case program if program in GREPS:
            options, files = command.options(GREP_VALUES)
            pattern = options.get("e", options.get("f")) or (files.pop(0) if files else None)
            numbers = "n" in options or "line-number" in options
            if _NOT_LINES & options.keys() or (numbers and not window.untouched):
                return None, files
            everything = pattern in ("", "^") and set(options) == {"n"}
            return replace(window, filtered=not everything, numbers=HIT if numbers else window.numbers), files
    return None, []


def _recounted(window: _Window) -> _Window | None:
    return None if window.numbers or window.gutter else replace(window, gutter=True)


def _span(span: re.Match[str]) -> tuple[int, int | None]:
    first, last = max(1, int(span[1])), span[2] or span[1]
    return first, None if last == "$" else int(last) + 1 if last[0] == "+" else max(1, int(last) - first + 1)


def _several_ranges(command: Command, output: ExpectedOutput, locate: Locate) -> Seen | None:
    match command.words:
        case (_, "-n", script, file) if ";" in script and not output.cut and not output.binary:
            spans = [_RANGE.fullmatch(part.strip()) for part in script.rstrip("; ").split(";")]
            ranges = [_span(span) for span in spans if span]
            lines = output.lines()
            if len(ranges) == len(spans) and sum(count or len(lines) + 1 for _, count in ranges) == len(lines):
                numbers = sorted(n for first, count in ranges for n in range(first, first + (count or 0)))
                return Seen(locate(file), Text(dict(zip(numbers, lines, strict=True)), exact=output.ends == "exact"))
    return None


def _seen(path: str, window: _Window, output: ExpectedOutput) -> Iterator[Event]:
    parts, trimmed = output.parts(), output.ends == "trimmed"
    shown, exact = sum(map(len, parts)), output.ends == "exact"
    short = not output.cut and not window.filtered and (window.count is None or shown < window.count)
    if window.numbers:
        rows = [window.numbers.fullmatch(line) for part in parts for line in part]
        lines = {int(row[1]): row[2] for row in rows if row}
        ended = all(rows) and (short or (window.from_end and not window.filtered and not output.cut))
        if lines or (ended and window.first == 1):
            text = Text(lines, max(lines, default=0) if ended else None, exact=exact)
            yield Seen(path, _ended(text, output) if window.numbers is _NUMBERED else replace(text, exact=False))
        return
    if window.gutter:
        parts = [tuple(re.sub(r"^ *\d+(?:\t|  |$)|^ {7}$", "", line) for line in part) for part in parts]
    if window.filtered or (window.from_end and output.cut):
        yield Seen(path, Text(loose=tuple(run for part in parts for run in _between_dashes(part))))
        return
    # With trimmed output, empty lines at the window's ends can make it look as if the file ended.
    missing = 0 if window.count is None else window.count - shown
    ambiguous = trimmed and 0 < missing <= (4 if "" in parts[0] else 2)
    slack = 0 if not trimmed else missing if window.count and not output.cut else 3
    if window.from_end and (not short or ambiguous):
        yield SeenEnd(path, parts[0])
    elif shown or window.first == 1:
        text = _ended(Text.at(window.first, parts[0], to_end=short, exact=exact), output)
        if short and trimmed and window.count:
            yield Seen(path, replace(text, total=None), slack)
            yield Seen(path, replace(text, guessed=ambiguous), slack, weak=True)
        else:
            yield Seen(path, replace(text, loose=tuple(filter(None, parts[1:]))), slack)


def _ended(text: Text, output: ExpectedOutput) -> Text:
    if not text.total:
        return text
    if output.ends != "trimmed":
        return replace(text, newline=output.text.endswith("\n"))
    if len(text.lines) > 1 and all(line.endswith("\r") for number, line in text.lines.items() if number < text.total):
        return replace(text, lines={**text.lines, text.total: text.lines[text.total].removesuffix("\r") + "\r"})
    return text


def _between_dashes(lines: Lines) -> list[Lines]:
    return [tuple(group.split("\n")) for group in "\n".join(lines).split("\n--\n") if group]


def _names_files(grep: Command, files: list[str]) -> bool:
    options = grep.options(GREP_VALUES)[0]
    one_file = len(files) == 1 and ANY not in files[0]
    searches_folders = grep.program == "rg" or bool({"r", "R", "recursive"} & options.keys())
    if one_file and searches_folders:
        one_file = "." in files[0].rstrip(".").rpartition("/")[2][1:]
    return "h" not in options and ("H" in options or not one_file) and (bool(files) or searches_folders)


def read_hits(output: ExpectedOutput, locate: Locate, numbered: bool, files: Sequence[str] = ()) -> Iterator[Event]:
    """Lines that start with their file's name. A line of context is told by the name in a hit."""
    rows = output.lines()
    hit = re.compile(r"([^\s:][^:]{0,999}):(\d{1,9}):(.*)" if numbered else r"([^\s:]{1,999}):()(.*)", re.DOTALL)
    starts = tuple(file.partition(ANY)[0].removeprefix("./").rstrip(".") for file in files) or ("",)
    hits = [found for row in rows if (found := hit.fullmatch(row)) and found[1].removeprefix("./").startswith(starts)]
    # A line of context that holds a colon looks like a hit in a file with a long name.
    names = {found[1] for found in hits} - {*GREPS}
    names -= {name for name in names if any(name[:at] in names for at, mark in enumerate(name) if mark == "-")}
    lines: dict[str, dict[int, str]] = {name: {} for name in sorted(names)}
    for row in rows if numbered else ():
        for mark in re.finditer(r"[:-](\d{1,9})[:-]", row[:1024]):
            if (name := row[: mark.start()]) in lines:
                lines[name][int(mark[1])] = row[mark.end() :]
                break
    loose: dict[str, list[Lines]] = {}
    for found in hits if not numbered else ():
        loose.setdefault(found[1], []).append((found[3],))
    for name, known in lines.items():
        yield Seen(locate(name), Text(known, exact=False, loose=tuple(loose.get(name, ()))))
