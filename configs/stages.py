"""The schema of each kind of stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .section import Count, Fraction, Names, NonNegative, Positive, Section, Size


class Discovery(Section):
    scaffolds: Names = Field(default=("plain", "state-machine", "retry"), min_length=1)
    attempts: Count = 768
    teacher: bool = False
    imported: Names = ()
    rounds: Size = 1
    enough_per_family: Size | None = None
    max_turns: Size | None = None
    temperature: Positive = 1.0
    hints: bool = False
    examples: bool = False

    @model_validator(mode="after")
    def _can_find(self) -> Self:
        if not self.attempts and not self.imported:
            raise ValueError("nothing would be found: raise attempts, or name successes in imported")
        return self


class Rewrite(Section):
    planner: Literal["extract", "policy", "endpoint"] = "policy"
    judge: Literal["policy", "endpoint"] | None = None
    runbooks: Size = 4
    revisions: Count = 2
    max_tokens: Size = 1024
    executions: Size = 4
    until_accepted: bool = False
    temperature: Positive = 0.7
    show: Literal["whole", "stepwise"] = "whole"
    examples: bool = False


class Tuning(Section):
    lr: Positive = 1e-5
    epochs: Size = 1
    batch_size: Size = 32


class SftStage(Tuning):
    kind: Literal["sft"]
    data: Names = Field(min_length=1)


class Sft(Tuning):
    max_per_family: Size | None = None
    max_failed_commands: Count | None = None


class RsrStage(Section):
    kind: Literal["rsr"]
    discovery: Discovery = Discovery()
    rewrite: Rewrite = Rewrite()
    sft: Sft = Sft()

    @property
    def uses_endpoint(self) -> bool:
        return self.discovery.teacher or "endpoint" in (self.rewrite.planner, self.rewrite.judge)


class Critic(Section):
    cold_start: bool = False
    warmup_steps: Count = 8
    calibration_steps: Count = 4
    layers: Size | None = None
    lr: Positive = 1.5e-5
    head_lr: Positive | None = None
    value_clip: Positive = 4.0
    max_grad_norm: Positive = 100.0
    minibatches: Size = 1


class RprStage(Section):
    kind: Literal["rpr"]
    steps: Size = 36
    tasks_per_step: Size = 256
    rollouts_per_task: Size = 1
    favour_mixed: bool = False
    max_staleness: Count = 0
    temperature: Positive = 1.0
    reward: str = "spr"
    divisors: dict[str, Positive] = Field(default_factory=dict)
    advantage: Literal["gae", "grpo"] = "gae"
    gamma: Fraction = 1.0
    gae_lambda: Fraction = 1.0
    actor_lr: Positive = 5e-7
    weight_decay: NonNegative = 0.1
    max_grad_norm: Positive = 1.0
    minibatches: Size = 1
    ratio_min: Fraction = 0.7
    ratio_max: float = Field(default=6.0, ge=1)
    importance_cap: Positive = 2.0
    kl_coef: NonNegative = 0.0
    max_logprob_gap: Positive = 0.5
    critic: Critic = Critic()

    def critic_only_steps(self, cold_start: bool) -> int:
        """Before the actor's first update."""
        return self.critic.warmup_steps * cold_start + self.critic.calibration_steps if self.advantage == "gae" else 0

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if self.advantage == "grpo" and self.rollouts_per_task < 2:
            raise ValueError("grpo compares rollouts of one task: set rollouts_per_task to 2 or more")
        if self.advantage == "gae" and self.steps <= self.critic.calibration_steps:
            raise ValueError(
                f"all {self.steps} steps would only calibrate the critic: raise steps above "
                f"critic.calibration_steps ({self.critic.calibration_steps})"
            )
        return self


class EvolveStage(Section):
    kind: Literal["evolve"]
    generations: Size = 1
    which: Literal["all", "mastered"] = "all"
    max_tasks: Size | None = None


class RigStage(Section):
    kind: Literal["rig"]
    max_tasks: Size = 64


StageConfig = Annotated[RsrStage | RprStage | SftStage | EvolveStage | RigStage, Field(discriminator="kind")]
STAGE_KINDS: dict[str, type[Section]] = {
    "rsr": RsrStage,
    "rpr": RprStage,
    "sft": SftStage,
    "evolve": EvolveStage,
    "rig": RigStage,
}
