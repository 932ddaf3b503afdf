"""An attempt with its exact tokens. What is trained on is what was sampled."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ...envs.logs.write_atif import Usage, to_atif
from ...envs.trajectory import Trajectory
from ..prefixes import shared_length

SpanKind = Literal["prompt", "scaffolding", "reply", "inserted", "observation"]
FORCED = -1
"""The version of a reply's token that no weights sampled. Its log-prob is stored as 0."""
T = TypeVar("T")
_TRAJECTORY = TypeAdapter(Trajectory)


@dataclass(frozen=True, eq=False)
class Span:
    """A run of tokens. Only a reply was sampled, and only it has log-probs and weight versions.

    An inserted span lies within a reply, as the end that is put to reasoning when its budget is spent.
    """

    kind: SpanKind
    ids: NDArray[np.int32]
    logprobs: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    versions: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))


@dataclass(frozen=True, eq=False)
class Segment:
    """Spans that extend one context. When the context must be rewritten, a new segment starts."""

    spans: tuple[Span, ...]

    @property
    def ids(self) -> NDArray[np.int32]:
        return np.concatenate([span.ids for span in self.spans])

    @property
    def generated(self) -> NDArray[np.bool_]:
        return np.concatenate([np.full(len(span.ids), span.kind == "reply") for span in self.spans])


@dataclass(frozen=True)
class TokenCounts:
    replies: tuple[int, ...]
    """What was sampled in each call of the policy."""
    context: int
    """The longest segment."""
    distinct: int
    """All segments, without what each shares with the one before."""


@dataclass(frozen=True, eq=False)
class Episode:
    """Within a stage, its segments and its trajectory's turns are read from disk whenever they are used."""

    trajectory: Trajectory
    segments: Sequence[Segment]
    retries: int = 0
    """How many earlier tries at this episode ended in `error`."""
    call_order: tuple[int, ...] = ()
    """If the calls went back and forth between segments: for each in the order of time, its place in the segments."""

    @property
    def replies(self) -> list[Span]:
        return [span for segment in self.segments for span in segment.spans if span.kind == "reply"]

    @property
    def turns(self) -> list[tuple[int, list[Span]]]:
        """For each call of the policy, the length of its context and the spans that it sampled."""
        turns = []
        for segment in self.segments:
            length = 0
            for written, group in groupby(segment.spans, lambda span: span.kind in ("reply", "inserted")):
                spans = list(group)
                turns += [(length, [span for span in spans if span.kind == "reply"])] if written else []
                length += sum(len(span.ids) for span in spans)
        return turns

    def by_time(self, per_call: Sequence[T]) -> Sequence[T]:
        """Puts what is in the order of `turns` into the order of the trajectory."""
        return [per_call[place] for place in self.call_order] or per_call

    @cached_property
    def counts(self) -> TokenCounts:
        longest, distinct, before = 0, 0, np.zeros(0, np.int32)
        for ids in (segment.ids for segment in self.segments):
            longest, distinct, before = max(longest, len(ids)), distinct + len(ids) - shared_length(before, ids), ids
        return TokenCounts(tuple(sum(len(span.ids) for span in spans) for _, spans in self.turns), longest, distinct)

    @property
    def trainable(self) -> bool:
        return self.trajectory.verdict.outcome != "error" and bool(self.counts.replies)

    def read_trajectory(self) -> Trajectory:
        """With its turns in memory, so that it can outlive the stage."""
        return replace(self.trajectory, turns=tuple(self.trajectory.turns))

    def without_scaffolding(self) -> "Episode":
        segments = (Segment(tuple(s for s in segment.spans if s.kind != "scaffolding")) for segment in self.segments)
        return replace(self, segments=tuple(segments))

    def atif(self, model: str) -> dict[str, Any]:
        """With each reply's ids, but only the length of its context, whose ids would grow with the square."""
        usage = []
        for context, spans in self.by_time(self.turns):
            ids = [token for span in spans for token in span.ids.tolist()]
            logprobs = [round(value, 5) for span in spans for value in span.logprobs.tolist()]
            usage.append(Usage(context, ids, logprobs))
        return to_atif(self.read_trajectory(), model, usage, self.retries)

    def record(self) -> dict[str, Any]:
        """A context's span leaves out its first `copied` tokens, which the segment before has in the same places."""
        segments, before = list[list[dict[str, Any]]](), np.zeros(0, np.int32)
        for segment in self.segments:
            shared, before = shared_length(before, ids := segment.ids), ids
            segments.append([])
            for span in segment.spans:
                segments[-1].append(_plain(span, min(max(shared, 0), len(span.ids))))
                shared -= len(span.ids)
        order = {"call_order": list(self.call_order)} if self.call_order else {}
        return {**asdict(self.read_trajectory()), "retries": self.retries, **order, "segments": segments}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Episode":
        segments, before = [], np.zeros(0, np.int32)
        for stored in record["segments"]:
            spans, start = [], 0
            for plain in stored:
                own, versions = (np.array(plain.get(name, ()), np.int32) for name in ("ids", "versions"))
                ids = np.concatenate([before[start : start + plain.get("copied", 0)], own])
                spans.append(Span(plain["kind"], ids, np.array(plain.get("logprobs", ()), np.float32), versions))
                start += len(ids)
            segments.append(Segment(tuple(spans)))
            before = segments[-1].ids
        order = tuple(record.get("call_order", ()))
        return Episode(_TRAJECTORY.validate_python(record), tuple(segments), record["retries"], order)


def _plain(span: Span, copied: int) -> dict[str, Any]:
    if span.kind == "reply":
        sampled = {"logprobs": np.nan_to_num(span.logprobs).tolist(), "versions": span.versions.tolist()}
        return {"kind": span.kind, "ids": span.ids.tolist(), **sampled}
    return {"kind": span.kind, **({"copied": copied} if copied else {}), "ids": span.ids[copied:].tolist()}
