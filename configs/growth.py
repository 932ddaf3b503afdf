"""The schema of how the pool is drawn from, evolved and rigged. docs/pool.md and docs/wrappers.md explain each key."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .section import Count, Fraction, Names, Positive, Section, Share, Size, listed

Direction = Literal["length", "scenario", "skill"]
Effort = Literal["low", "high", "max"]
DIRECTIONS: tuple[Direction, ...] = ("length", "scenario", "skill")


class Pool(Section):
    scheduler: Literal["uniform", "lineage"] = "uniform"
    active: Size = 256
    block: Size = 8
    advance_above: Share = 0.75
    patience: Size = 8
    review_share: Share = 0.0
    evolve_ahead: bool = False

    @model_validator(mode="after")
    def _suit_the_scheduler(self) -> Self:
        if self.scheduler == "uniform" and (self.review_share or self.evolve_ahead):
            raise ValueError("review_share and evolve_ahead follow a lineage's cursor: set scheduler to lineage")
        return self


class Evolve(Section):
    directions: Annotated[tuple[Direction, ...], BeforeValidator(listed)] = Field(default=DIRECTIONS, min_length=1)
    effort: Effort = "high"
    max_generation: Size = 15
    reviews: Size = 3
    repairs: Count = 3
    trials: Count = 4


class Rig(Section):
    wrappers: Names = ()
    use_reference: bool = False
    rollouts: Size = Field(default=8, ge=2)
    rounds: Size = 16
    low: Fraction = 0.3
    high: Fraction = 0.7
    temperature: Positive | None = None

    @model_validator(mode="after")
    def _band_can_be_hit(self) -> Self:
        if not any(self.low <= passes / self.rollouts <= self.high for passes in range(1, self.rollouts)):
            raise ValueError(f"no pass rate of {self.rollouts} rollouts lies from low to high: widen them, or add more")
        return self
