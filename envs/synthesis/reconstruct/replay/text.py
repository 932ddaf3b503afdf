"""What is known of one file's text at one time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

MAX_LINES = 200_000
Lines = tuple[str, ...]


def split(text: str) -> Lines:
    return tuple(text.removesuffix("\n").split("\n")) if text else ()


def joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class Text:
    lines: Mapping[int, str] = field(default_factory=dict)
    """By number, from 1."""
    total: int | None = None
    newline: bool | None = None
    """Whether one ends the last line."""
    exact: bool = True
    """False if white space may have been lost on the way."""
    guessed: bool = False
    """Whether a line, or its place, is only likely."""
    loose: tuple[Lines, ...] = ()
    """Lines whose numbers are not known."""
    steps: frozenset[int] = frozenset()

    @classmethod
    def at(cls, first: int, lines: Sequence[str], to_end: bool = False, exact: bool = False) -> "Text":
        return cls(dict(enumerate(lines, first)), first + len(lines) - 1 if to_end else None, exact=exact)

    @classmethod
    def of(cls, content: str) -> "Text":
        return replace(cls.at(1, split(content), True, True), newline=content.endswith("\n"))

    @property
    def complete(self) -> bool:
        return self.total is not None and len(self.lines) == self.total

    def runs(self) -> Iterator[tuple[int, list[str]]]:
        """Each stretch of known lines, and the number of its first."""
        for first in sorted(number for number in self.lines if number - 1 not in self.lines):
            run: list[str] = []
            while first + len(run) in self.lines:
                run.append(self.lines[first + len(run)])
            yield first, run

    def content(self) -> str:
        """A line that is not known is left empty, so that the known ones keep their numbers."""
        text = joined(self.lines.get(number, "") for number in range(1, max(self.lines, default=0) + 1))
        if self.complete:
            return text.removesuffix("\n") if self.newline is False else text
        known = {line.strip() for line in self.lines.values()}
        for run in sorted(self.loose, key=len, reverse=True):
            if new := [line for line in run if line.strip() and not _among(line.strip(), known, len(run))]:
                text += joined(run if len(new) == sum(bool(line.strip()) for line in run) else new)
                known |= {line.strip() for line in run}
        return text

    def agrees(self, other: "Text") -> bool:
        if None not in (self.total, other.total) and self.total != other.total:
            return False
        total = other.total if self.total is None else self.total
        if total is not None and any(n > total and line for t in (self, other) for n, line in t.lines.items()):
            return False
        return all(same(self.lines[number], other.lines[number]) for number in self.lines.keys() & other.lines.keys())

    def merged(self, other: "Text") -> "Text":
        """With a text that agrees. Where both have a line, that of an exact one is kept."""
        total = other.total if self.total is None else self.total
        first, second = (other, self) if other.exact and not self.exact else (self, other)
        lines = {n: line for n, line in {**second.lines, **first.lines}.items() if total is None or n <= total}
        needs_second = bool(second.lines.keys() & lines.keys() - first.lines.keys())
        sure = any(text.complete and not text.guessed for text in (self, other))
        adds = other.lines.keys() - self.lines.keys() or other.loose or total != self.total
        return Text(
            lines,
            total,
            second.newline if first.newline is None else first.newline,
            first.exact and (second.exact or not needs_second),
            (self.guessed or other.guessed) and not sure,
            (*self.loose, *other.loose),
            self.steps | other.steps if adds or not self.steps else self.steps,
        )

    def spliced(self, start: int, count: int, new: Sequence[str | None]) -> "Text":
        """With `count` lines from `start` replaced. None is a line that is not known."""
        shift = len(new) - count
        lines = {n + shift * (n >= start): line for n, line in self.lines.items() if not start <= n < start + count}
        lines |= {number: line for number, line in enumerate(new, start) if line is not None}
        total = None if self.total is None else max(0, self.total + shift)
        return replace(self, lines=lines, total=total, loose=())


def same(line: str, other: str) -> bool:
    """Viewers expand tabs and drop trailing spaces."""
    return line == other or line.split() == other.split()


def _among(line: str, known: set[str], length: int) -> bool:
    """The old text of an edit can start or end in the middle of a line."""
    return line in known or (length * len(known) < 10**6 and any(line in other for other in known))
