"""An attempt with its exact tokens. What is trained on is what was sampled."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...envs.trajectory import Trajectory

SpanKind = Literal["prompt", "scaffolding", "reply", "observation"]


@dataclass(frozen=True, eq=False)
class Span:
    """A run of tokens. Only a reply was sampled, and only it has log-probs and weight versions."""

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
    def trainable(self) -> bool:
        return self.trajectory.verdict.outcome != "error" and bool(self.replies)

    def without_scaffolding(self) -> "Episode":
        segments = (Segment(tuple(s for s in segment.spans if s.kind != "scaffolding")) for segment in self.segments)
        return replace(self, segments=tuple(segments))

    def record(self) -> dict[str, Any]:
        def plain(span: Span) -> dict[str, Any]:
            sampled = {"logprobs": span.logprobs.tolist(), "versions": span.versions.tolist()}
            return {"kind": span.kind, "ids": span.ids.tolist(), **(sampled if span.kind == "reply" else {})}

        segments = [[plain(span) for span in segment.spans] for segment in self.segments]
        return {**asdict(self.trajectory), "retries": self.retries, "segments": segments}
