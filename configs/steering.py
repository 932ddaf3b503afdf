"""The schema of how a run looks after itself."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from .section import Fraction, NonNegative, Positive, Section, Share, Size


class CheckpointsConfig(Section):
    every_s: NonNegative = 600.0
    """The time between [checkpoints](../how-to/resuming.md#resuming), in seconds. A stage that trains saves after the
    first step that ends at least this long after its last checkpoint."""
    keep: Size = 2
    """How many of the newest checkpoints are kept. With 1, a damaged checkpoint restarts the stage."""


class SteerConfig(Section):
    max_minutes: Positive | None = None
    """A time budget for the whole run. With this or `max_episodes`, the run chooses its own stages."""
    max_episodes: Size | None = None
    """A budget for the whole run, in episodes on training tasks."""
    validate_every: Size = 4
    """How many actor steps RPR takes between validations."""
    patience: Size = 2
    """RPR stops after this many validations in a row without a new best pass rate."""
    worse_below_p: Fraction = 0.05
    """A stage is rolled back if the one-sided p-value for its having harmed the model is below this value."""
    few_successes: Share = 0.2
    """While the validation pass rate is below this value, the run prefers RSR to RPR."""
    mastered: Fraction = 0.9
    """Once the training pass rate reaches this value, the run evolves or rigs the pool."""

    @property
    def has_budget(self) -> bool:
        return bool(self.max_minutes or self.max_episodes)

    @model_validator(mode="after")
    def _leave_room_for_rpr(self) -> Self:
        if self.few_successes >= self.mastered:
            raise ValueError("few_successes must be below mastered")
        return self


def _switched(value: Any) -> Any:
    return {} if value is True else None if value is False else value


OptionalSteer = Annotated[SteerConfig | None, BeforeValidator(_switched)]
