"""The schema of each kind of stage."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from .endpoints import EndpointConfig
from .harness import Harnesses
from .plugins import ESTIMATOR, LOSS, Plugin, as_invalid
from .redaction import masked
from .rpr_parts import CriticConfig, DistillationConfig, GuidanceConfig
from .section import Count, Fraction, Names, NonNegative, Positive, Section, Size

STORED = "stored"
"""The context in which a run's stored recipe is validated. It was checked when it was given, and imports nothing."""
_REFERENCES = "the training tasks' reference solutions"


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
    """The scaffolds (kinds of help) that discovery uses in turn. Repeat a name to give it more attempts."""
    harness: Harnesses = ()
    """The [harness](../how-to/harnesses.md#rsr) of discovery, in place of `rollout.harness` and with the same keys. Its
    successes are re-executed under `rollout.harness`."""
    attempts: Count = 768
    """The total number of attempts in discovery. They are divided among the rounds."""
    teacher: bool = False
    """If true, the `endpoint` model makes discovery's attempts in place of the policy."""
    imported: Names = ()
    """Files, folders or [Hub datasets](../how-to/sources.md#data-for-sft) that hold successes on the training tasks. If
    any are given, `attempts` may be 0."""
    rounds: Size = 1
    """The number of rounds of discovery. Each round is played as one batch."""
    retries: Count = 0
    """How many times a round may [double its attempts](../how-to/exploration.md#retries) at the tasks that it has not
    solved. These come on top of `attempts`."""
    openings: bool = False
    """If true, half of the retries [start as most passes of their family did](../how-to/exploration.md#openings)."""
    favour_mixed: bool = False
    """If true, each round [favours the families](../how-to/exploration.md#retries) that pass only sometimes."""
    enough_per_family: Size | None = None
    """A target number of successes for each family. Each round favours the families that are furthest from it."""
    max_turns: Size | None = None
    """The most turns in a discovery attempt, in place of `rollout.max_turns`."""
    temperature: Positive = 1.0
    """The sampling temperature of discovery's attempts."""
    hints: bool = False
    """If true, the `state-machine` and `retry` scaffolds show a task's `metadata.hints`."""
    examples: bool = False
    """If true, the model sees seven example episodes before each discovery attempt."""

    @model_validator(mode="after")
    def _can_find(self) -> Self:
        if not self.attempts and not self.imported:
            raise ValueError("nothing would be found: raise attempts, or name successes in imported")
        if self.openings and not self.retries:
            raise ValueError("openings start only retries: set retries to 1 or more")
        if self.openings and self.teacher:
            raise ValueError("a teacher's replies cannot be started for it: set openings to false")
        return self


class RewriteConfig(Section):
    enabled: bool = True
    """If false, successes that had help are not rewritten, but trained on as they are with the help removed."""
    planner: Literal["extract", "policy", "endpoint"] = "policy"
    """What writes the runbooks: the `policy`, the `endpoint` model, or `extract`, which needs no model."""
    judge: Literal["policy", "endpoint"] | None = None
    """A model, `policy` or `endpoint`, that also screens runbooks and audits re-executions, after the rules."""
    runbooks: Size = 4
    """How many runbooks are written for each success, if the planner is a model."""
    revisions: Count = 2
    """How many times the planner may revise a runbook that the screen rejects."""
    max_tokens: Size = 1024
    """The most tokens that a runbook may have."""
    max_thinking_tokens: Size = 8192
    """The most tokens of reasoning that a thinking planner or judge may use, in addition to `max_tokens`."""
    executions: Size = 4
    """How many times the policy re-executes each runbook."""
    until_accepted: bool = False
    """If true, a runbook's re-executions stop at the first one that is accepted."""
    temperature: Positive = 0.7
    """The sampling temperature for writing runbooks and for re-executing them."""
    show: Literal["whole", "stepwise"] = "whole"
    """How the policy sees a runbook. `whole` shows all of it, and `stepwise` shows one milestone a turn."""
    examples: bool = False
    """If true, the model sees seven example episodes before each re-execution."""


class SftConfig(Section):
    lr: Positive = 1e-5
    """The initial learning rate of SFT. It falls linearly to 0."""
    epochs: Size = 1
    """How many passes SFT makes over its data."""
    batch_size: Size = 32
    """How many episodes or conversations are in a batch of SFT, in total over all ranks."""
    batch_tokens: Size | None = None
    """If set, a batch has as many conversations as fit in this many tokens, in place of `batch_size`. To keep all ranks
    busy, make it at least `model.micro_batch_tokens` for each of them."""


class SftStageConfig(SftConfig, StageConfig):
    kind: Literal["sft"] = "sft"
    data: Names = ()
    """The files, folders or [Hub datasets](../how-to/sources.md#data-for-sft) to train on. They hold [chats or
    trajectories](../how-to/agents.md#a-start-for-a-weak-model)."""
    references: bool = False
    """If true, the stage trains on the [reference solutions](../how-to/exploration.md#sft-on-references) of the
    training tasks. The model card then says so."""
    references_per_family: Size | None = None
    """The most tasks of one family that lend their reference solution. They are the same in every stage of a run."""

    def describe(self) -> str:
        return f"SFT on {', '.join([*self.data, *['reference solutions'] * self.references])}, {self.epochs} epochs"

    def teachers(self, endpoint: EndpointConfig | None) -> list[str]:
        return [f"the dataset {_last_part(name)}" for name in self.data] + [_REFERENCES] * self.references

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.references_per_family and not self.references:
            raise ValueError("references_per_family limits the use of references: set references to true")
        if not (self.data or self.references):
            raise ValueError("there is nothing to train on: name a dataset in data, or set references to true")
        return self


class RsrSftConfig(SftConfig):
    max_per_family: Size | None = None
    """The most successes to keep from each family, both before and after rewriting. The cleanest are kept."""
    max_failed_commands: Count | None = None
    """Episodes with more than this many failed turns are left out of the SFT data."""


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
        found += " and retries" * bool(discovery.retries)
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


class RprConfig(StageConfig):
    kind: Literal["rpr"] = "rpr"
    steps: Size = 36
    """The number of steps in the stage. It includes the critic's calibration steps, but not its warm-up steps."""
    tasks_per_step: Size = 256
    """How many tasks are drawn from the pool for each step."""
    rollouts_per_task: Size = 1
    """How many episodes are played for each drawn task."""
    favour_mixed: bool = False
    """If true, the step [favours the families](../how-to/exploration.md#retries) that pass only sometimes, instead of
    drawing every task once an epoch."""
    retries: Count = 0
    """How many times a step may [double the rollouts](../how-to/exploration.md#retries) of a task on which all of
    them have failed."""
    refills: Count = 0
    """How many times a step may draw new tasks in place of those whose rollouts all had the same result."""
    max_staleness: Count = 0
    """How many steps rollouts may run ahead of training. See [overlap](../how-to/scaling.md#overlap)."""
    temperature: Positive = 1.0
    """The sampling temperature of rollouts. The trainer computes log-probabilities at the same temperature."""
    reward: str = "spr"
    """The [reward function](../concepts/methods.md#rewards): `spr`, `fdr`, `binary` or your own."""
    length_penalty: NonNegative = 0.0
    """How much more the shortest success can earn than the longest. Failures are left as they are. See
    [the length penalty](../concepts/methods.md#the-length-penalty)."""
    length_scale: Size | None = None
    """The number of generated tokens at which a success has lost half of `length_penalty`. If unset, it is
    `rollout.max_reply_tokens`."""
    divisors: dict[str, Positive] = Field(default_factory=dict)
    """Maps a family's name to the divisor that scales its partial credit, in place of the measured divisor."""
    advantage: str = "gae"
    """The advantage estimator: `gae`, `grpo` or [your own](../how-to/plug-ins.md#an-advantage-estimator). `grpo` uses
    no critic, and needs two or more rollouts for each task."""
    loss: str = "ppo"
    """The policy loss: `ppo`, which is the clipped objective, or [your own](../how-to/plug-ins.md#a-policy-loss)."""
    gamma: Fraction = 1.0
    """The discount factor, which applies between turns. Keep it at 0.995 or more for long episodes."""
    gae_lambda: Fraction = 1.0
    """The lambda of generalised advantage estimation, which applies between turns."""
    actor_lr: Positive = 5e-7
    """The actor's learning rate, which is constant. The optimiser is AdamW with betas 0.9 and 0.98."""
    weight_decay: NonNegative = 0.1
    """The weight decay of both the actor and the critic."""
    max_grad_norm: Positive = 1.0
    """The norm to which the actor's gradients are clipped."""
    minibatches: Size = 1
    """How many updates the actor gets in each pass over a step's episodes."""
    epochs: Size = 1
    """How many passes the actor makes over a step's episodes."""
    negative_weight: NonNegative = 1.0
    """The factor on negative advantages. [Below 1](../how-to/exploration.md#when-ppo-makes-the-model-worse), the actor
    learns less from what went badly than from what went well."""
    success_weight: NonNegative = 0.0
    """The weight of a likelihood term on the episodes that passed, beside PPO's loss."""
    ratio_min: Fraction = 0.7
    """The lower bound at which PPO clips the probability ratio."""
    ratio_max: float = Field(default=6.0, ge=1)
    """The upper bound at which PPO clips the probability ratio."""
    importance_cap: Positive = 2.0
    """The cap on the importance weight that corrects for the sampler's log-probs differing from the trainer's."""
    trust_region: Fraction | None = None
    """If set, a token gets no policy gradient once its probability has moved this far from the sampler's, in the
    direction of its advantage. See [overlap](../how-to/scaling.md#overlap)."""
    kl_coef: NonNegative = 0.0
    """The weight of a KL penalty towards the actor as the stage began. Above 0, a second copy is kept in memory."""
    max_logprob_gap: Positive = 0.5
    """If the sampler's and the trainer's log-probs differ by more than this on average, the run stops. Under `steer`,
    only the stage stops."""
    critic: CriticConfig = CriticConfig()
    guidance: GuidanceConfig | None = None
    """If set, some episodes [start along a verified solution](../how-to/exploration.md#guided-starts)."""
    distillation: DistillationConfig | None = None
    """If set, the actor is also [trained towards a teacher](../how-to/exploration.md#distillation)."""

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

    def teachers(self, endpoint: EndpointConfig | None) -> list[str]:
        return [
            *([_REFERENCES] if self.guidance and self.guidance.references else []),
            *([f"distillation of {_last_part(self.distillation.teacher)}"] if self.distillation else []),
        ]

    def describe(self) -> str:
        steps = f"{self.steps} steps of {self.tasks_per_step * self.rollouts_per_task} episodes, reward {self.reward}"
        steps += ", with retries" * bool(self.retries) + ", guided" * bool(self.guidance)
        steps += ", with distillation" * bool(self.distillation)
        if not self.uses_critic:
            return f"{steps}, no critic"
        new = f"a new critic after {self.critic.warmup_steps} warm-up steps"
        critic = new if self.critic.cold_start else "the carried critic"
        calibration = self.critic.calibration_steps
        return f"{steps}, with {critic}" + f"; the first {calibration} train only the critic" * bool(calibration)

    @model_validator(mode="after")
    def _can_learn(self, info: ValidationInfo) -> Self:
        if info.context == STORED:
            return self
        with as_invalid():
            for key, ours, signature in (("advantage", ("gae", "grpo"), ESTIMATOR), ("loss", ("ppo",), LOSS)):
                if (name := getattr(self, key)) not in ours:
                    Plugin(name, dict.fromkeys(ours, NotImplemented), key, signature)
        if self.advantage == "grpo" and self.rollouts_per_task < 2 and not self.retries:
            raise ValueError("grpo compares rollouts of one task: set rollouts_per_task to 2 or more, or set retries")
        if self.refills and self.rollouts_per_task < 2:
            raise ValueError("refills compares rollouts of one task: set rollouts_per_task to 2 or more")
        if self.guidance and self.guidance.share * self.tasks_per_step < 1:
            raise ValueError("no task would be guided: raise guidance.share or tasks_per_step")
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
    """How many generations the stage adds to each lineage."""
    which: Literal["all", "mastered"] = "all"
    """Which lineages to evolve: `all`, or the `mastered`, whose latest pass rate is above `pool.advance_above`."""
    max_tasks: Size | None = None
    """The most tasks to evolve. They are chosen at random, in equal numbers from each family. Without an author,
    built-in tasks come first."""

    def describe(self) -> str:
        return f"{self.generations} more generations for {self.which} lineages; no training"


class RigStageConfig(StageConfig):
    trains = False
    kind: Literal["rig"] = "rig"
    max_tasks: Size = 64
    """The most tasks to rig. They are chosen from those whose latest attempts all passed or all failed."""

    def describe(self) -> str:
        return f"wrappers for up to {self.max_tasks} tasks that are always or never solved; no training"


def _last_part(source: str) -> str:
    return Path(masked(source)).name
