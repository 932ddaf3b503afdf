"""An attempt with its exact tokens. What is trained on is what was sampled."""

from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ...envs.logs.write_atif import Usage, to_atif
from ...envs.trajectory import Trajectory

SpanKind = Literal["prompt", "scaffolding", "reply", "inserted", "observation"]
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


@dataclass(frozen=True, eq=False)
class Episode:
    trajectory: Trajectory
    segments: tuple[Segment, ...]
    retries: int = 0
    """How many earlier tries at this episode ended in `error`."""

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

    @property
    def trainable(self) -> bool:
        return self.trajectory.verdict.outcome != "error" and bool(self.replies)

    def without_scaffolding(self) -> "Episode":
        segments = (Segment(tuple(s for s in segment.spans if s.kind != "scaffolding")) for segment in self.segments)
        return replace(self, segments=tuple(segments))

    def atif(self, model: str) -> dict[str, Any]:
        """With each reply's ids, but only the length of its context, whose ids would grow with the square."""
        usage = []
        for context, spans in self.turns:
            ids = [token for span in spans for token in span.ids.tolist()]
            logprobs = [round(value, 5) for span in spans for value in span.logprobs.tolist()]
            usage.append(Usage(context, ids, logprobs))
        return to_atif(self.trajectory, model, usage, self.retries)

    def record(self) -> dict[str, Any]:
        def plain(span: Span) -> dict[str, Any]:
            sampled = {"logprobs": np.nan_to_num(span.logprobs).tolist(), "versions": span.versions.tolist()}
            return {"kind": span.kind, "ids": span.ids.tolist(), **(sampled if span.kind == "reply" else {})}

        segments = [[plain(span) for span in segment.spans] for segment in self.segments]
        return {**asdict(self.trajectory), "retries": self.retries, "segments": segments}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Episode":
        def span(plain: dict[str, Any]) -> Span:
            ids, versions = (np.array(plain.get(name, ()), np.int32) for name in ("ids", "versions"))
            return Span(plain["kind"], ids, np.array(plain.get("logprobs", ()), np.float32), versions)

        segments = tuple(Segment(tuple(map(span, spans))) for spans in record["segments"])
        return Episode(_TRAJECTORY.validate_python(record), segments, record["retries"])
