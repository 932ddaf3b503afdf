"""One file through a log: its views and its edits, and from them its first text."""

from dataclasses import dataclass, field, replace

from .edits import Edit, Pause, Replace
from .events import Diffed, Kind, Named, Seen, SeenEnd
from .text import MAX_LINES, Text, same, split

_MAX_BLANKS = 3


@dataclass
class _Version:
    """What was seen of the file between two edits."""

    views: list[tuple[int, Seen | SeenEnd]] = field(default_factory=list)
    diffs: list[tuple[int, Diffed]] = field(default_factory=list)
    newlines: int | None = None


class History:
    def __init__(self, origin: str | None) -> None:
        self.origin = origin
        """The path that it had at first, or None if it was not there then."""
        self.kind: Kind = "unknown"
        self.named_at: int | None = None
        """The step that shows it to have been there at first."""
        self.size: int | None = None
        self.executable: bool | None = None
        self.mode_changed = self.may_be_new = self.changed = False
        self.risks_seen = 0
        self._versions, self._edits = [_Version()], list[Edit]()

    def name(self, named: Named, step: int) -> None:
        self.kind = named.kind if self.kind == "unknown" else self.kind
        if not self.may_be_new and self.named_at is None:
            self.named_at = step
        if self.size is None and not self.changed:
            self.size = named.size
        if self.executable is None and not self.mode_changed:
            self.executable = named.executable
        if named.newlines is not None:
            self._versions[-1].newlines = named.newlines

    def see(self, view: Seen | SeenEnd, step: int) -> None:
        self.name(Named(view.path, "file"), step)
        if isinstance(view, SeenEnd) or all(0 < number <= MAX_LINES for number in view.text.lines):
            self._versions[-1].views.append((step, view))

    def diff(self, diffed: Diffed, step: int) -> None:
        self.kind, self.named_at = "file", self.named_at or step
        if diffed.old and all(0 < number <= MAX_LINES for number in diffed.old.lines):
            self._versions[-1].diffs.append((step, diffed))

    def edit(self, edit: Edit, step: int) -> None:
        if isinstance(edit, Replace) and edit.old.strip():
            self.see(Seen("", Text(loose=(split(edit.old),))), step)
        self.may_be_new |= edit.may_create and self.named_at is None
        self.changed |= not isinstance(edit, Pause)
        self._edits.append(edit)
        self._versions.append(_Version())

    def written(self) -> str:
        return "\n".join(edit.added for edit in self._edits)

    def code(self) -> str:
        """All of it that was ever seen or written."""
        views = (view for version in self._versions for _, view in version.views if isinstance(view, Seen))
        return "\n".join([*(line for view in views for line in view.text.lines.values()), self.written()])

    def original(self) -> Text:
        own = [_join(version) for version in self._versions]
        if own[0].complete and own[0].exact and not own[0].guessed:
            return self._sized(own[0])
        known = own[:1]
        for edit, seen in zip(self._edits, own[1:], strict=True):
            known.append(_with(seen, edit.forward(known[-1])))
        first = known[-1]
        for edit, before in zip(self._edits[::-1], known[-2::-1], strict=True):
            first = _with(before, edit.backward(before, first))
        for version, now in zip(self._versions, known, strict=True):
            for step, diffed in version.diffs:
                assert diffed.old
                first = _with(_with(first, replace(diffed.old, steps=frozenset({step}))), _undone(diffed, now))
        return self._sized(replace(first, loose=(*first.loose, *self._replaced_text())))

    def _replaced_text(self) -> list[tuple[str, ...]]:
        """What later edits took out, where no earlier one can have put it in."""
        found, added = [], list[str]()
        for edit in self._edits:
            if isinstance(edit, Replace):
                old = split(edit.old)
                if not any(a.strip() in b or b in a for a in old if a.strip() for b in added):
                    found.append(old)
                added += [line.strip() for line in split(edit.new) if line.strip() and line not in old]
            elif not isinstance(edit, Pause):
                break
        return found

    def _sized(self, text: Text) -> Text:
        """A listing's size settles the final newline, and shows whether anything was lost."""
        if self.size == 0 and not text.lines:
            return replace(Text.of(""), steps=frozenset({self.named_at or 0}))
        if self.size is None or not text.complete:
            return text
        for newline in (True, False) if text.newline is None else (text.newline,):
            if len((sized := replace(text, newline=newline)).content().encode(errors="replace")) == self.size:
                return replace(sized, exact=True, guessed=False)
        lost = self.size - len(text.content().encode(errors="replace"))
        return replace(text, exact=False, guessed=text.guessed or not 0 < lost <= _MAX_BLANKS)


def _with(text: Text, more: Text) -> Text:
    return text.merged(more) if text.agrees(more) else text


def _undone(diffed: Diffed, now: Text) -> Text:
    if not diffed.hunks or not all(now.agrees(Text.at(hunk.new_start, hunk.new)) for hunk in diffed.hunks):
        return Text()
    for hunk in reversed(diffed.hunks):
        now = now.spliced(hunk.new_start, len(hunk.new), hunk.old)
    return now


def _join(version: _Version) -> Text:
    """Views whose place is sure come first, and help to place the others."""
    text = Text()
    for step, view in sorted(version.views, key=lambda entry: _uncertainty(entry[1])):
        more = _from_end(view, text, version.newlines) if isinstance(view, SeenEnd) else _placed(view, text)
        text = _with(text, replace(more, steps=frozenset({step})))
        # The file goes on after a view that seemed to reach its end, so that view lost empty lines.
        if isinstance(view, Seen) and view.weak and not more.lines and "" not in text.lines.values():
            text = replace(text, guessed=True)
    return text


def _uncertainty(view: Seen | SeenEnd) -> int:
    return 2 if isinstance(view, SeenEnd) else 3 if view.weak else view.slack > 0


def _placed(view: Seen, known: Text) -> Text:
    if not view.slack or not view.text.lines:
        return view.text
    shifted = (view.text.spliced(min(view.text.lines), 0, [""] * n) for n in range(min(view.slack, _MAX_BLANKS) + 1))
    fitting = [text for text in shifted if known.agrees(text)]
    if len(fitting) < 2 or 1 in view.text.lines:
        return fitting[0] if fitting else Text()
    # An empty line may be lost just here. That is likely enough only in a file that has some.
    return replace(fitting[0], guessed="" in (*known.lines.values(), *view.text.lines.values()))


def _from_end(view: SeenEnd, known: Text, newlines: int | None) -> Text:
    if not view.lines:
        return Text()
    starts = [number for number, line in known.lines.items() if same(line, view.lines[0])][:20]
    fitting = [text for start in starts if known.agrees(text := Text.at(start, view.lines, to_end=True))]
    first = (newlines or 0) - len(view.lines) + 1
    counted = Text.at(first, view.lines, to_end=True) if first > 0 else None
    if counted and counted in fitting:
        return counted
    if len(fitting) == 1 and not counted:
        shared = {known.lines[number] for number in fitting[0].lines.keys() & known.lines.keys()}
        distinct = len(set(view.lines)) == len(view.lines)
        return replace(fitting[0], guessed=not (distinct or len(shared) > _MAX_BLANKS) or max(map(len, shared)) < 4)
    # wc does not count a last line that has no newline.
    if counted and counted.total and counted.total <= MAX_LINES:
        return replace(counted, guessed=True)
    return Text(loose=(view.lines,))
