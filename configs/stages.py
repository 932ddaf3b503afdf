"""The schema of each kind of stage."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from .endpoints import EndpointConfig
from .plugins import ESTIMATOR, LOSS, Plugin, as_invalid
from .redaction import masked
from .section import Count, Fraction, Names, NonNegative, Positive, Section, Size

STORED = "stored"
"""The context in which a run's stored recipe is validated. It was checked when it was given, and imports nothing."""


class StageConfig(Section):
    """What the runner, the dry run and the estimates need to know of any stage."""

    trains: ClassVar[bool] = True
    """Whether it changes the actor. If so, the actor is evaluated afterwards."""
    kind: str

    @property
    def uses_critic(self) -> bool:
        return False

    @property
    def label(self) -> str:
        return self.kind

    def name_after(self, earlier: Iterable[str]) -> str:
        """Such as `rpr-2`, if one of the earlier stages is of this kind too."""
        return f"{self.label}-{1 + sum(name.startswith(f'{self.label}-') for name in earlier)}"

    def describe(self) -> str:
        """One line of a dry run's plan."""
        raise NotImplementedError

    def teachers(self, endpoint: EndpointConfig | None) -> list[str]:
        """What it learns from besides the policy's own episodes."""
        return []


class DiscoveryConfig(Section):
    scaffolds: Names = Field(default=("plain", "state-machine", "retry"), min_length=1)
    """Taken in turn. Repeat a name to give it more attempts."""
    attempts: Count = 768
    """They are divided among the rounds."""
    teacher: bool = False
    """The `endpoint` makes the attempts, in place of the policy."""
    imported: Names = ()
    """Files, folders or [Hub datasets](../how-to/sources.md#data-for-sft) of successes on the training tasks. `attempts` may then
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


class SftStageConfig(SftConfig, StageConfig):
    kind: Literal["sft"] = "sft"
    data: Names = Field(min_length=1)
    """Files, folders or [Hub datasets](../how-to/sources.md#data-for-sft) of
    [chats or trajectories](../how-to/agents.md#a-start-for-a-weak-model)."""

    def describe(self) -> str:
        return f"SFT on {', '.join(self.data)}, {self.epochs} epochs"

    def teachers(self, endpoint: EndpointConfig | None) -> list[str]:
        return [f"the dataset {_last_part(name)}" for name in self.data]


class RsrSftConfig(SftConfig):
    max_per_family: Size | None = None
    """Keeps each family's cleanest successes, before rewriting and after."""
    max_failed_commands: Count | None = None
    """Leaves out episodes with more failed turns."""


class RsrConfig(StageConfig):
    kind: Literal["rsr"] = "rsr"
    discovery: DiscoveryConfig = DiscoveryConfig()
    rewrite: RewriteConfig = RewriteConfig()
    sft: RsrSftConfig = RsrSftConfig()

    @property
    def uses_endpoint(self) -> bool:
        return self.discovery.teacher or "endpoint" in (self.rewrite.planner, self.rewrite.judge)

    def describe(self) -> str:
        discovery, scaffolds = self.discovery, ", ".join(dict.fromkeys(self.discovery.scaffolds))
        found = f"up to {discovery.attempts} attempts{' by the teacher' * discovery.teacher} ({scaffolds})"
        imported = "".join(f", successes from {name}" for name in discovery.imported)
        rewriting = f"runbooks by {self.rewrite.planner}" if self.rewrite.enabled else "no rewriting"
        return f"{found}{imported}, {rewriting}, then SFT"

    def teachers(self, endpoint: EndpointConfig | None) -> list[str]:
        model = masked(endpoint.model) if endpoint else ""
        return [
            *([f"the teacher {model}"] if self.discovery.teacher else []),
            *(f"successes imported from {_last_part(name)}" for name in self.discovery.imported),
            *([f"runbooks by {model}"] if self.rewrite.planner == "endpoint" else []),
        ]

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


class RprConfig(StageConfig):
    kind: Literal["rpr"] = "rpr"
    steps: Size = 36
    """Calibration steps count among them; warm-up steps do not."""
    tasks_per_step: Size = 256
    """Drawn from the pool."""
    rollouts_per_task: Size = 1
    """Of each drawn task."""
    favour_mixed: bool = False
    """Draws families by the variance of their last 24 outcomes, instead of every task once an epoch."""
    max_staleness: Count = 0
    """How many steps ahead rollouts may run. See [overlap](../how-to/scaling.md#overlap)."""
    temperature: Positive = 1.0
    """For the sampler and the trainer alike."""
    reward: str = "spr"
    """`spr`, `fdr`, `binary` or your own. See [methods](../concepts/methods.md#rewards)."""
    length_penalty: NonNegative = 0.0
    """How much more the shortest success can earn than the longest. Failures are left as they are. See
    [the length penalty](../concepts/methods.md#the-length-penalty)."""
    length_scale: Size | None = None
    """The number of generated tokens at which a success has lost half of that. The default is
    `rollout.max_reply_tokens`."""
    divisors: dict[str, Positive] = Field(default_factory=dict)
    """Family name to divisor, in place of the measured one."""
    advantage: str = "gae"
    """The advantage estimator: `gae`, `grpo` or [your own](../how-to/plug-ins.md#an-advantage-estimator). `grpo` uses
    no critic, and needs two or more rollouts for each task."""
    loss: str = "ppo"
    """The policy loss: `ppo`, which is the clipped objective, or [your own](../how-to/plug-ins.md#a-policy-loss)."""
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

    @property
    def uses_critic(self) -> bool:
        if ":" not in self.advantage:
            return self.advantage == "gae"
        return "values" in Plugin(self.advantage, {}, "advantage", ESTIMATOR).asks_for

    def phases(self, cold_start: bool) -> list[str]:
        """The phase of each step. Only a `ppo` step updates the actor, and the others only the critic."""
        warmup = self.critic.warmup_steps if self.uses_critic and cold_start else 0
        calibration = self.critic.calibration_steps if self.uses_critic else 0
        return ["warmup"] * warmup + ["calibration"] * calibration + ["ppo"] * (self.steps - calibration)

    def describe(self) -> str:
        steps = f"{self.steps} steps of {self.tasks_per_step * self.rollouts_per_task} episodes, reward {self.reward}"
        if not self.uses_critic:
            return f"{steps}, no critic"
        new = f"a new critic after {self.critic.warmup_steps} warm-up steps"
        critic = new if self.critic.cold_start else "the carried critic"
        return f"{steps}, with {critic}; the first {self.critic.calibration_steps} train only the critic"

    @model_validator(mode="after")
    def _can_learn(self, info: ValidationInfo) -> Self:
        if info.context == STORED:
            return self
        with as_invalid():
            for key, ours, signature in (("advantage", ("gae", "grpo"), ESTIMATOR), ("loss", ("ppo",), LOSS)):
                if (name := getattr(self, key)) not in ours:
                    Plugin(name, dict.fromkeys(ours, NotImplemented), key, signature)
        if self.advantage == "grpo" and self.rollouts_per_task < 2:
            raise ValueError("grpo compares rollouts of one task: set rollouts_per_task to 2 or more")
        if self.uses_critic and self.steps <= self.critic.calibration_steps:
            raise ValueError(
                f"all {self.steps} steps would only calibrate the critic: raise steps above "
                f"critic.calibration_steps ({self.critic.calibration_steps})"
            )
        return self


class EvolveStageConfig(StageConfig):
    trains = False
    kind: Literal["evolve"] = "evolve"
    generations: Size = 1
    """For each lineage."""
    which: Literal["all", "mastered"] = "all"
    """`mastered` takes tasks whose latest outcomes are above `pool.advance_above`."""
    max_tasks: Size | None = None
    """A seeded choice of so many."""

    def describe(self) -> str:
        return f"{self.generations} more generations for {self.which} lineages; no training"


class RigStageConfig(StageConfig):
    trains = False
    kind: Literal["rig"] = "rig"
    max_tasks: Size = 64
    """Of those whose latest outcomes were all alike."""

    def describe(self) -> str:
        return f"wrappers for up to {self.max_tasks} tasks that are always or never solved; no training"


def _last_part(source: str) -> str:
    return Path(masked(source)).name
