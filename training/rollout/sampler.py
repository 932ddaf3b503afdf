"""The Sampler seam: token ids in; token ids, log-probs and weight versions out."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from .episode import Span

if TYPE_CHECKING:  # a dry run reads the protocols, and should not wait for torch
    from torch import Tensor


@dataclass(frozen=True)
class Request:
    ids: list[int]
    max_tokens: int
    stop_ids: frozenset[int]
    temperature: float
    top_p: float
    seed: int


class Sampler(Protocol):
    version: int

    async def sample(self, request: Request) -> Span:
        """A reply, with its stop token if it reached one. Log-probs are after temperature and top-p."""

    def load(self, weights: Mapping[str, "Tensor"]) -> None:
        """Takes the actor's weights, as the next version."""

    def seat(self) -> AbstractContextManager[None]:
        """Held by each caller while it has work, so that a sampler in lockstep knows whom to wait for."""
