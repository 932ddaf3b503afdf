"""The schema of how the pool is drawn from, evolved and rigged."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .section import Count, Fraction, Names, Positive, Section, Share, Size, listed

Direction = Literal["length", "scenario", "skill"]
Effort = Literal["low", "high", "max"]
DIRECTIONS: tuple[Direction, ...] = ("length", "scenario", "skill")


class PoolConfig(Section):
    scheduler: Literal["uniform", "lineage"] = "uniform"
    """How tasks are [drawn](../concepts/pool.md#drawing). `uniform` draws every task once an epoch, with families
    mixed. `lineage` moves on to a task's harder child once the task is mastered."""
    active: Size = 256
    """How many lineages the `lineage` scheduler draws from at a time."""
    block: Size = 8
    """How many attempts make up a block, on which the scheduler judges whether a task is mastered."""
    advance_above: Share = 0.75
    """A lineage advances to its next task when the pass rate of a block is above this value."""
    patience: Size = 8
    """After this many blocks without an advance, a lineage gives its place to a waiting one."""
    review_share: Share = 0.0
    """The share of draws that go to tasks which are already mastered, to prevent forgetting."""
    evolve_ahead: bool = False
    """If true, RPR evolves a lineage's last task as soon as the model first passes that task."""

    @model_validator(mode="after")
    def _suit_the_scheduler(self) -> Self:
        if self.scheduler == "uniform" and (self.review_share or self.evolve_ahead):
            raise ValueError("review_share and evolve_ahead follow a lineage's cursor: set scheduler to lineage")
        return self


class EvolveConfig(Section):
    directions: Annotated[tuple[Direction, ...], BeforeValidator(listed)] = Field(default=DIRECTIONS, min_length=1)
    """The ways in which evolution may make a task harder: any of `length`, `scenario` and `skill`."""
    shuffle: bool = True
    """If false, the directions are tried in the order given, which can [keep children within
    reach](../how-to/evolution.md#smaller-steps)."""
    effort: Effort = "high"
    """The size of an edit. An author changes one (scenario, skill) pair at `low`, one span of pairs at `high`, and any
    pairs at `max`. Built-in evolution makes one edit, up to two neighbouring edits, or up to three."""
    max_generation: Size = 15
    """The highest generation to which a lineage may be evolved."""
    reviews: Size = 3
    """How many plans the author may submit for review, for each direction."""
    repairs: Count = 3
    """How many times the author may repair a rejected child task, for each direction."""
    trials: Count = 30
    """How many turns the author may spend on editing and trying a child task before the turn that submits it."""
    root_pass_rate: Fraction = 0.5
    """`tasks evolve --select` takes a task only if its measured pass rate is at most this value."""
    root_turns: Count = 30
    """`tasks evolve --select` takes a task only if its measured attempts have at least this many turns on average."""


class RigConfig(Section):
    wrappers: Names = ()
    """The wrappers that rigging may use, which can include your own. If empty, it uses the built-in library."""
    use_reference: bool = False
    """If true, rigging may apply wrappers that use a task's reference solution."""
    rollouts: Size = Field(default=8, ge=2)
    """How many attempts rigging observes at a task. It accepts a stack of wrappers only after twice as many."""
    rounds: Size = 16
    """The most stacks of wrappers that rigging tries for one task."""
    low: Fraction = 0.3
    """The lowest pass rate at which a wrapped task is accepted. The band from `low` to `high` is narrower than the
    range of useful rates, because 16 rollouts are a rough measure."""
    high: Fraction = 0.7
    """The highest pass rate at which a wrapped task is accepted."""
    temperature: Positive | None = None
    """The temperature of rigging's attempts. If unset, they sample as `eval` does. In a recipe, match RPR's."""

    @model_validator(mode="after")
    def _band_can_be_hit(self) -> Self:
        if not any(self.low <= passes / self.rollouts <= self.high for passes in range(1, self.rollouts)):
            raise ValueError(f"no pass rate of {self.rollouts} rollouts lies from low to high: widen them, or add more")
        return self
