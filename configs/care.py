"""The schema of how a run looks after itself."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from .section import Fraction, NonNegative, Positive, Section, Share, Size


class Checkpoints(Section):
    every_s: NonNegative = 600.0
    keep: Size = 2


class Steer(Section):
    max_minutes: Positive | None = None
    max_episodes: Size | None = None
    validate_every: Size = 4
    patience: Size = 2
    worse_below_p: Fraction = 0.05
    few_successes: Share = 0.2
    mastered: Fraction = 0.9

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


OptionalSteer = Annotated[Steer | None, BeforeValidator(_switched)]
