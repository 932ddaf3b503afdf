"""The Sampler interface: token ids in; token ids, log-probs and weight versions out."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from .episode import Span

if TYPE_CHECKING:  # a dry run reads the protocols, and should not wait for torch
    from ..models.weights import Weights


@dataclass(frozen=True)
class Request:
    ids: list[int]
    max_tokens: int
    stop_ids: frozenset[int]
    temperature: float
    top_p: float
    seed: int
    episode: int = 0
    """The same for all turns of an episode."""


class Sampler(Protocol):
    version: int

    async def sample(self, request: Request) -> Span:
        """A reply, with its stop token if it reached one. Log-probs are after temperature and top-p."""

    def load(self, weights: "Weights", version: int) -> None:
        """Takes the actor's weights. Replies under way go on under them."""

    def as_saved(self, actor: str) -> AbstractContextManager[None]:
        """Within the block, replies come from the very weights that are in the present actor's folder."""

    def asleep(self) -> AbstractContextManager[None]:
        """Held around training, so that a sampler which shares the trainer's GPUs can leave them."""

    def seat(self) -> AbstractContextManager[None]:
        """Held by each caller while it has work, so that a sampler in lockstep knows whom to wait for."""
