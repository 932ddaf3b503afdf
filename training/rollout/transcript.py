"""The tokens of an episode's conversations. History keeps its ids for as long as the template only adds to it."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .episode import Segment, Span
from .template import ChatTemplate

_TAIL = 64


@dataclass(eq=False)
class _Branch:
    spans: list[Span]
    calls: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class _Place:
    """Where a reply ended, and a fingerprint of the text up to there. The texts would take quadratic room."""

    branch: _Branch
    spans: int
    length: int
    tail: str
    hashed: int

    def begins(self, rendered: str) -> bool:
        return rendered.endswith(self.tail, 0, self.length) and hash(rendered[: self.length]) == self.hashed


class Transcript:
    """A context that extends a segment continues it. Any other starts a new one, with all the ids that it can keep."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._branches: list[_Branch] = []  # the one that was last added to comes last
        self._places: list[_Place] = []  # by length

    @property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(Segment(tuple(branch.spans)) for branch in self._branches)

    @property
    def call_order(self) -> tuple[int, ...]:
        """As `Episode.call_order`."""
        calls = [call for branch in self._branches for call in branch.calls]
        return () if calls == sorted(calls) else tuple(sorted(range(len(calls)), key=calls.__getitem__))

    def context(self, rendered: str) -> list[Span]:
        place = next((place for place in reversed(self._places) if place.begins(rendered)), None)
        if place is None:
            return self._template.encode(rendered, "prompt")
        known = place.branch.spans[: place.spans]
        if place.spans < len(place.branch.spans):  # its replies are trained on in the segment that sampled them
            known = [Span("prompt", s.ids) if s.kind in ("reply", "inserted") else replace(s) for s in known]
        return known + self._template.encode(rendered[place.length :], "observation")

    def add(self, rendered: str, context: list[Span], written: Sequence[Span], respelled: str | None = None) -> None:
        """`respelled` is what the template will make of the reply, where it does not keep the model's own spelling."""
        template, number = self._template, sum(len(branch.calls) for branch in self._branches)
        branch = next((b for b in reversed(self._branches) if b.spans[0] is context[0]), None) or _Branch([])
        branch.spans, branch.calls = [*context, *written], [*branch.calls, number]
        self._branches = [*(other for other in self._branches if other is not branch), branch]
        tokens = [token for span in written for token in span.ids.tolist()]
        body, end = (tokens[:-1], tokens[-1:]) if tokens[-1] in template.end_ids else (tokens, [])
        text = template.decode(body)
        # Special tokens come back escaped as a message's text, and bare where they mark reasoning or a call.
        for said in dict.fromkeys((respelled or text, text, template.escape(text))):
            whole = rendered + said + template.decode(end)
            place = _Place(branch, len(branch.spans), len(whole), whole[-_TAIL:], hash(whole))
            insort(self._places, place, key=lambda each: each.length)
