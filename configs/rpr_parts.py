"""The schema of an RPR stage's parts: its critic, its guidance and its distillation."""

from typing import Self

from pydantic import Field, model_validator

from .section import Count, Fraction, Positive, Section, Size


class CriticConfig(Section):
    cold_start: bool = False
    """If true, the stage starts a new critic. It must be true in the first stage that has a critic, and false in later
    ones. In a branch, true discards the parent's critic."""
    warmup_steps: Count = 8
    """How many extra steps train only the critic after a cold start."""
    calibration_steps: Count = 4
    """How many steps train only the critic at the start of every RPR stage."""
    layers: Size | None = None
    """How many of the actor's first layers a new critic copies. If unset, it copies all of them."""
    lr: Positive = 1.5e-5
    """The learning rate of the critic's backbone."""
    head_lr: Positive | None = None
    """The learning rate of the critic's value head. If unset, it is `critic.lr`."""
    value_clip: Positive = 4.0
    """The clipping range of the value loss: how far a value may move from its estimate at the start of the step."""
    max_grad_norm: Positive = 100.0
    """The norm to which the critic's gradients are clipped."""
    minibatches: Size = 1
    """How many updates the critic gets in each step."""
    gae_lambda: Fraction | None = None
    """The lambda of the critic's targets. If unset, it is the stage's `gae_lambda`."""


class GuidanceConfig(Section):
    references: bool = False
    """If true, the tasks' reference solutions may guide. The model card then says so."""
    references_per_family: Size | None = None
    """The most tasks of one family that lend their reference solution. They are the same in every stage of a run."""
    passes: bool = True
    """If true, a pass by the policy or a teacher, earlier in the run, may guide its task."""
    share: float = Field(default=0.25, gt=0, lt=1)
    """The largest share of `tasks_per_step` that is guided."""
    step: float = Field(default=0.25, gt=0, le=1)
    """The share of a solution's tokens by which a task's help shrinks after passes, and grows after failures."""
    weight: Positive = 1.0
    """The weight of the likelihood term on forced tokens."""

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.references or self.passes):
            raise ValueError("nothing could guide: set references or passes to true")
        if self.references_per_family and not self.references:
            raise ValueError("references_per_family limits the use of references: set references to true")
        return self


class DistillationConfig(Section):
    teacher: str = Field(min_length=1)
    """A model with the policy's tokenizer, as a folder, NAME or NAME@REVISION. It stays in memory with the actor."""
    weight: Positive = 1.0
    """The weight of the reverse KL divergence from the teacher, beside PPO's loss."""
