"""The schema of how a run looks after itself."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from .section import Fraction, NonNegative, Positive, Section, Share, Size


class CheckpointsConfig(Section):
    every_s: NonNegative = 600.0
    """A stage that trains saves after the first step that ends so long after its last
    [checkpoint](../how-to/resuming.md#resuming)."""
    keep: Size = 2
    """How many of the newest are kept. With 1, a damaged one has nothing but the stage's start to fall back to."""


class SteerConfig(Section):
    max_minutes: Positive | None = None
    """A budget for the whole run. With either budget, the run chooses its stages."""
    max_episodes: Size | None = None
    """A budget of episodes on training tasks."""
    validate_every: Size = 4
    """Actor steps of RPR between validations."""
    patience: Size = 2
    """RPR stops after so many validations in a row with no new best."""
    worse_below_p: Fraction = 0.05
    """A stage is rolled back if the one-sided p-value for harm is below this."""
    few_successes: Share = 0.2
    """Below this pass rate on validation, RSR is preferred to RPR."""
    mastered: Fraction = 0.9
    """From this pass rate in training, the pool is evolved or rigged."""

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
