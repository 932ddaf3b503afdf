"""The schema of how the pool is drawn from, evolved and rigged."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .section import Count, Fraction, Names, Positive, Section, Share, Size, listed

Direction = Literal["length", "scenario", "skill"]
Effort = Literal["low", "high", "max"]
DIRECTIONS: tuple[Direction, ...] = ("length", "scenario", "skill")


class PoolConfig(Section):
    scheduler: Literal["uniform", "lineage"] = "uniform"
    """`uniform` draws every task once an epoch, with families mixed. `lineage` follows [cursors](../concepts/pool.md#drawing)."""
    active: Size = 256
    """How many lineages are drawn from at a time."""
    block: Size = 8
    """Attempts that a task is judged on."""
    advance_above: Share = 0.75
    """A cursor moves on when a block's pass rate is above this."""
    patience: Size = 8
    """Blocks without an advance after which a lineage gives up its place."""
    review_share: Share = 0.0
    """The share of draws from tasks that cursors have passed, against forgetting."""
    evolve_ahead: bool = False
    """RPR evolves a lineage's last task when that is first passed."""

    @model_validator(mode="after")
    def _suit_the_scheduler(self) -> Self:
        if self.scheduler == "uniform" and (self.review_share or self.evolve_ahead):
            raise ValueError("review_share and evolve_ahead follow a lineage's cursor: set scheduler to lineage")
        return self


class EvolveConfig(Section):
    directions: Annotated[tuple[Direction, ...], BeforeValidator(listed)] = Field(default=DIRECTIONS, min_length=1)
    """Of `length`, `scenario` and `skill`."""
    effort: Effort = "high"
    """`low` edits one pair, `high` one span, `max` any. Without an author: one edit, up to two neighbouring, up to
    three."""
    max_generation: Size = 15
    """No lineage goes beyond it."""
    reviews: Size = 3
    """Plans, for one direction."""
    repairs: Count = 3
    """Repairs after a rejection, for one direction."""
    trials: Count = 4
    """Scripts that the modifier may try, for one direction."""


class RigConfig(Section):
    wrappers: Names = ()
    """Those that may be used, among which can be your own. With none, the library."""
    use_reference: bool = False
    """Allows wrappers that use a task's reference solution."""
    rollouts: Size = Field(default=8, ge=2)
    """Attempts that are observed. A stack is accepted on twice as many."""
    rounds: Size = 16
    """Stacks tried for one task."""
    low: Fraction = 0.3
    """The band's lower end. It is narrower than the rates that teach, since 16 rollouts are a rough measure."""
    high: Fraction = 0.7
    """Its upper end."""
    temperature: Positive | None = None
    """Without it, the rigger samples as `eval` does. In a recipe, set it to RPR's."""

    @model_validator(mode="after")
    def _band_can_be_hit(self) -> Self:
        if not any(self.low <= passes / self.rollouts <= self.high for passes in range(1, self.rollouts)):
            raise ValueError(f"no pass rate of {self.rollouts} rollouts lies from low to high: widen them, or add more")
        return self
