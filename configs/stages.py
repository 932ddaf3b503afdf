"""The schema of each kind of stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .section import Count, Fraction, Names, NonNegative, Positive, Section, Size


class DiscoveryConfig(Section):
    scaffolds: Names = Field(default=("plain", "state-machine", "retry"), min_length=1)
    """Taken in turn. Repeat a name to give it more attempts."""
    attempts: Count = 768
    """They are divided among the rounds."""
    teacher: bool = False
    """The `endpoint` makes the attempts, in place of the policy."""
    imported: Names = ()
    """Files, folders or [Hub datasets](sources.md#data-for-sft) of successes on the training tasks. `attempts` may then
    be 0."""
    rounds: Size = 1
    """Each is one batch."""
    enough_per_family: Size | None = None
    """Each round favours families by how far they are from this many successes."""
    max_turns: Size | None = None
    """In place of `rollout.max_turns`."""
    temperature: Positive = 1.0
    """Of the attempts."""
    hints: bool = False
    """Shows a task's `metadata.hints` under the state machine and retry scaffolds."""
    examples: bool = False
    """Shows seven example episodes first."""

    @model_validator(mode="after")
    def _can_find(self) -> Self:
        if not self.attempts and not self.imported:
            raise ValueError("nothing would be found: raise attempts, or name successes in imported")
        return self


class RewriteConfig(Section):
    enabled: bool = True
    """If not, helped successes are trained on as they are, with the help stripped."""
    planner: Literal["extract", "policy", "endpoint"] = "policy"
    """Who writes runbooks. `extract` needs no model."""
    judge: Literal["policy", "endpoint"] | None = None
    """Also screens and audits, after the rules."""
    runbooks: Size = 4
    """For each success, from a model planner."""
    revisions: Count = 2
    """Of a runbook that the screen rejects."""
    max_tokens: Size = 1024
    """Of a runbook."""
    executions: Size = 4
    """Re-executions of each runbook."""
    until_accepted: bool = False
    """Stops at the first that is accepted."""
    temperature: Positive = 0.7
    """Of planning and re-execution."""
    show: Literal["whole", "stepwise"] = "whole"
    """`stepwise` shows one milestone a turn."""
    examples: bool = False
    """Shows seven example episodes first."""


class SftConfig(Section):
    lr: Positive = 1e-5
    """It falls linearly to 0."""
    epochs: Size = 1
    """Passes over the data."""
    batch_size: Size = 32
    """Over all ranks."""


class SftStageConfig(SftConfig):
    kind: Literal["sft"]
    data: Names = Field(min_length=1)
    """Files, folders or [Hub datasets](sources.md#data-for-sft) of
    [chats or trajectories](agents.md#a-start-for-a-weak-model)."""


class RsrSftConfig(SftConfig):
    max_per_family: Size | None = None
    """Keeps each family's cleanest successes, before rewriting and after."""
    max_failed_commands: Count | None = None
    """Leaves out episodes with more failed turns."""


class RsrConfig(Section):
    kind: Literal["rsr"]
    discovery: DiscoveryConfig = DiscoveryConfig()
    rewrite: RewriteConfig = RewriteConfig()
    sft: RsrSftConfig = RsrSftConfig()

    @property
    def uses_endpoint(self) -> bool:
        return self.discovery.teacher or "endpoint" in (self.rewrite.planner, self.rewrite.judge)

    @model_validator(mode="after")
    def _others_successes_are_rewritten(self) -> Self:
        if not self.rewrite.enabled and (self.discovery.teacher or self.discovery.imported):
            raise ValueError("a teacher's and imported successes are only ever rewritten: set rewrite.enabled to true")
        return self


class CriticConfig(Section):
    cold_start: bool = False
    """Must be true in the first stage that has a critic, and false in later ones. In a branch, true discards the
    parent's."""
    warmup_steps: Count = 8
    """Critic-only steps at a cold start."""
    calibration_steps: Count = 4
    """Critic-only steps that open every RPR stage."""
    layers: Size | None = None
    """How many of the actor's first layers a cold start copies. Without it, all."""
    lr: Positive = 1.5e-5
    """Of its backbone."""
    head_lr: Positive | None = None
    """Of its head, if that differs."""
    value_clip: Positive = 4.0
    """How far a value may move in one step's loss."""
    max_grad_norm: Positive = 100.0
    """Gradients are clipped to it."""
    minibatches: Size = 1
    """Critic updates a step."""


class RprConfig(Section):
    kind: Literal["rpr"]
    steps: Size = 36
    """Calibration steps count among them; warm-up steps do not."""
    tasks_per_step: Size = 256
    """Drawn from the pool."""
    rollouts_per_task: Size = 1
    """Of each drawn task."""
    favour_mixed: bool = False
    """Draws families by the variance of their last 24 outcomes, instead of every task once an epoch."""
    max_staleness: Count = 0
    """How many steps ahead rollouts may run. See [overlap](scaling.md#overlap)."""
    temperature: Positive = 1.0
    """For the sampler and the trainer alike."""
    reward: str = "spr"
    """`spr`, `fdr`, `binary` or your own. See [methods](methods.md#rewards)."""
    divisors: dict[str, Positive] = Field(default_factory=dict)
    """Family name to divisor, in place of the measured one."""
    advantage: Literal["gae", "grpo"] = "gae"
    """`grpo` uses no critic, and needs two or more rollouts for each task."""
    gamma: Fraction = 1.0
    """Applied between turns. Keep it at 0.995 or more for long episodes."""
    gae_lambda: Fraction = 1.0
    """Applied between turns."""
    actor_lr: Positive = 5e-7
    """AdamW with betas 0.9 and 0.98, at a constant rate."""
    weight_decay: NonNegative = 0.1
    """Of actor and critic."""
    max_grad_norm: Positive = 1.0
    """The actor's gradients are clipped to it."""
    minibatches: Size = 1
    """Actor updates a step."""
    ratio_min: Fraction = 0.7
    """PPO's lower clip."""
    ratio_max: float = Field(default=6.0, ge=1)
    """PPO's upper clip."""
    importance_cap: Positive = 2.0
    """On the weight that corrects for the sampler's log-probs."""
    kl_coef: NonNegative = 0.0
    """Towards the actor as the stage found it, which then takes a second copy in memory."""
    max_logprob_gap: Positive = 0.5
    """A larger mean gap between sampler and trainer stops the run, or under `steer` the stage."""
    critic: CriticConfig = CriticConfig()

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


class EvolveStageConfig(Section):
    kind: Literal["evolve"]
    generations: Size = 1
    """For each lineage."""
    which: Literal["all", "mastered"] = "all"
    """`mastered` takes tasks whose latest outcomes are above `pool.advance_above`."""
    max_tasks: Size | None = None
    """A seeded choice of so many."""


class RigStageConfig(Section):
    kind: Literal["rig"]
    max_tasks: Size = 64
    """Of those whose latest outcomes were all alike."""


StageConfig = Annotated[
    RsrConfig | RprConfig | SftStageConfig | EvolveStageConfig | RigStageConfig, Field(discriminator="kind")
]
STAGE_KINDS: dict[str, type[Section]] = {
    "rsr": RsrConfig,
    "rpr": RprConfig,
    "sft": SftStageConfig,
    "evolve": EvolveStageConfig,
    "rig": RigStageConfig,
}
