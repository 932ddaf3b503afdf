"""Changes to a file. Each carries what is known of the text across itself, in both directions, as far as it can."""

from dataclasses import dataclass, replace
from typing import ClassVar

from .text import Lines, Text, joined, split


@dataclass(frozen=True)
class Edit:
    """One of which nothing is known."""

    may_create: ClassVar[bool] = True

    @property
    def added(self) -> str:
        return ""

    def forward(self, before: Text) -> Text:
        return Text()

    def backward(self, before: Text, after: Text) -> Text:
        return Text()


@dataclass(frozen=True)
class Change(Edit):
    """One of which nothing is known, but that it needs the file to be there."""

    may_create = False


@dataclass(frozen=True)
class Pause(Change):
    """A program ran that had no known reason to touch the file."""

    def forward(self, before: Text) -> Text:
        return before

    def backward(self, before: Text, after: Text) -> Text:
        return after


@dataclass(frozen=True)
class Overwrite(Edit):
    content: str

    @property
    def added(self) -> str:
        return self.content

    def forward(self, before: Text) -> Text:
        return Text.of(self.content)


@dataclass(frozen=True)
class Append(Overwrite):
    def forward(self, before: Text) -> Text:
        if before.complete:
            return replace(Text.of(before.content() + self.content), exact=before.exact, guessed=before.guessed)
        return Text()

    def backward(self, before: Text, after: Text) -> Text:
        if not self.content:
            return after
        if after.total is None:
            return Text()
        shown, added = after.content(), self.content
        if after.newline is None:
            shown, added = shown.rstrip(), added.rstrip()
        if after.complete and added and shown.endswith(added):
            kept = Text.of(shown.removesuffix(added))
            return replace(kept, exact=after.exact, guessed=after.guessed, steps=after.steps)
        lines = {n: line for n, line in after.lines.items() if n <= after.total - len(split(self.content))}
        return replace(after, lines=lines, total=None, newline=None, loose=())


@dataclass(frozen=True)
class Replace(Change):
    """Of text that the file holds once, or with `everywhere` any number of times."""

    old: str
    new: str
    everywhere: bool = False

    @property
    def added(self) -> str:
        return self.new

    def forward(self, before: Text) -> Text:
        if self.everywhere and before.complete and self.old:
            return replace(Text.of(before.content().replace(self.old, self.new)), exact=before.exact)
        splice = None if self.everywhere else _find(before, self.old, self.new)
        return splice.forward(before) if splice else Text()

    def backward(self, before: Text, after: Text) -> Text:
        if self.everywhere:
            return Substitute(self.old, self.new).backward(before, after)
        if splice := _find(before, self.old, self.new):
            return splice.backward(before, after)
        undoing = _find(after, self.new, self.old)
        return undoing.forward(after) if undoing else Text()


@dataclass(frozen=True)
class Substitute(Change):
    """Of whatever matches a pattern in a line, perhaps nowhere. `old` is None unless the pattern is plain text."""

    old: str | None
    new: str

    @property
    def added(self) -> str:
        return self.new

    def backward(self, before: Text, after: Text) -> Text:
        """The new text may have been there all along, so a line that holds it is only ever a guess."""
        if not self.new.strip() or "\n" in f"{self.old}{self.new}":
            return Text()
        changed = {number: line for number, line in after.lines.items() if self.new in line}
        lines = {number: line for number, line in after.lines.items() if number not in changed}
        guesses = {
            number: line.replace(self.new, self.old)
            for number, line in changed.items()
            if self.old is not None and number not in before.lines
        }
        return replace(after, lines=lines | guesses, guessed=after.guessed or bool(guesses), loose=())


@dataclass(frozen=True)
class Splice(Change):
    """Of `count` lines, from the one numbered `start`."""

    start: int
    count: int
    new: Lines

    @property
    def added(self) -> str:
        return joined(self.new)

    def forward(self, before: Text) -> Text:
        return before.spliced(self.start, self.count, self.new)

    def backward(self, before: Text, after: Text) -> Text:
        return after.spliced(self.start, len(self.new), [None] * self.count)


def _find(text: Text, old: str, new: str) -> Splice | None:
    runs = [(first, joined(run)) for first, run in text.runs()]
    holding = [(first, run) for first, run in runs if old and old in run]
    if len(holding) != 1:
        return None
    first, run = holding[0]
    at = run.index(old)
    if at != run.rindex(old):
        return None
    start, end = run.rfind("\n", 0, at) + 1, at + len(old)
    head = run[start:at] + new
    if not (old.endswith("\n") and head[-1:] in ("", "\n")) and not (end := run.find("\n", end) + 1):
        return None
    lines = split(head + run[at + len(old) : end])
    return Splice(first + run.count("\n", 0, start), run.count("\n", start, end), lines)
