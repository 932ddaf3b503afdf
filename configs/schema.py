"""The recipe. docs/reference/keys.md is generated from the keys' docstrings, here and in each section."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from .endpoints import AuthorConfig, EndpointConfig
from .growth import EvolveConfig, PoolConfig, RigConfig
from .harness import OWN_LOOP, HarnessConfig, Harnesses
from .model import ModelConfig
from .sandbox import SandboxConfig
from .scale import ClusterConfig, ParallelConfig, VllmConfig
from .section import Count, Section, Size, listed
from .stage_kinds import AnyStageConfig, UserStageConfig
from .stages import STORED, RigStageConfig, RprConfig, RsrConfig, SftStageConfig
from .steering import CheckpointsConfig, OptionalSteer
from .tasks import EvalConfig, TasksConfig


def _folder(path: str) -> str:
    if "://" in path:
        raise ValueError("is a URL; give a folder on a disk that this machine has mounted")
    return path


class RunConfig(Section):
    dir: Annotated[str, AfterValidator(_folder)] = Field(default="runs/default", min_length=1)
    """The run directory. A recipe that sets none gets `runs/` and its own name. `extends` never inherits it."""
    seed: Count = 0
    """The run's seed. Every other seed derives from it and from the stage, step, task and attempt."""
    deterministic: bool = False
    """If true, sampling and dates are fixed so that a run [repeats](../how-to/resuming.md#repeating-a-run)."""
    branch_from: str | None = Field(default=None, min_length=1)
    """The folder of a stage in another run, to [branch](../how-to/resuming.md#branching) from. A run directory stands
    for its last stage."""


def _off(value: Any) -> Any:
    """YAML reads a bare `off` as false."""
    return "off" if value is False else value


TERMINUS = ("terminus-2", "terminus-2-xml")


class RolloutConfig(Section):
    harness: Harnesses = ()
    """An [agent program](../how-to/harnesses.md) that plays the episodes in place of termrise's own loop. Give a name,
    the keys below, or a list of these to mix several."""
    protocol: str = "bash"
    """How [replies](../how-to/agents.md) spell commands: `bash`, `terminus-2`, `terminus-2-xml`, `tools` or yours."""
    prompts: Literal["own", "harbor"] = "own"
    """Whose prompts and parser Terminus-2 uses. `own` uses termrise's, and `harbor` reads them from Harbor."""
    harbor_env: str | None = None
    """The Python environment from which Harbor's prompts are read. If unset, it is termrise's own."""
    thinking: Annotated[Literal["off", "keep", "drop"], BeforeValidator(_off)] = "drop"
    """`off` turns reasoning off. `keep` leaves earlier turns' reasoning in the context, and `drop` removes it."""
    max_thinking_tokens: Size | None = None
    """The most tokens of reasoning in one reply. They count towards `max_reply_tokens`."""
    template_options: dict[str, Any] = Field(default_factory=dict)
    """Further variables for the model's chat template."""
    summarise: bool = True
    """If true, a full context is replaced by a summary, and the episode continues."""
    sampler: Literal["in-process", "vllm"] = "in-process"
    """What generates the policy's tokens. Use [`vllm`](../how-to/scaling.md#vllm) for GPUs and long episodes."""
    one_line: bool = False
    """If true, termrise writes the code fence, and the model gives one line of bash. This suits very small models."""
    concurrency: Size = 64
    """How many episodes, and so sandboxes, run at once over all ranks."""
    max_turns: Size = 50
    """The most turns in an episode. An episode that reaches a limit is graded as it stands."""
    max_reply_tokens: Size = 1024
    """The most tokens in one reply. If a reply is cut off within a command, none of its commands run."""
    max_context_tokens: Size = 8192
    """The most tokens in the model's context. It cannot exceed the model's own limit."""
    cache_tokens: Size = 32768
    """The size of the in-process sampler's cache on each rank, in tokens."""
    error_retries: Count = 1
    """How often an episode is played again after the verdict `error`."""

    @property
    def harnesses(self) -> tuple[HarnessConfig, ...]:
        return self.harness or (OWN_LOOP,)

    def harness_at(self, number: int) -> HarnessConfig:
        """The harnesses take turns."""
        return self.harnesses[number % len(self.harnesses)]

    @model_validator(mode="after")
    def _suit_the_protocol(self) -> Self:
        if self.prompts == "harbor" and not self.protocol.startswith("terminus-2"):
            raise ValueError("Harbor's prompts are for Terminus-2: set protocol to terminus-2 or terminus-2-xml")
        if self.one_line and self.protocol.startswith(("terminus-2", "tools")):
            raise ValueError("one_line is for the bash protocol: set it to false")
        if self.max_thinking_tokens and self.max_thinking_tokens >= self.max_reply_tokens:
            raise ValueError("max_reply_tokens includes the reasoning: raise it above max_thinking_tokens")
        return self


class WandbConfig(Section):
    mode: Literal["auto", "offline", "disabled"] = "auto"
    """`auto` follows your own W&B settings, and is offline if you are not logged in. `offline` and `disabled` can only
    restrict those settings further."""
    project: str = "termrise"
    """The W&B project, unless your own W&B settings name one. By default the run is named after its directory."""
    group: str | None = Field(default=None, min_length=1)
    """The run's W&B group, unless your own W&B settings name one. A sweep groups each setting's seeds."""
    tags: Annotated[tuple[Annotated[str, Field(min_length=1, max_length=64)], ...], BeforeValidator(listed)] = ()
    """The run's W&B tags. Any tags in your own W&B settings are added to them."""


class Recipe(Section):
    format_version: Literal[1] = 1
    """The version of the recipe format."""
    run: RunConfig = RunConfig()
    model: ModelConfig
    tasks: TasksConfig = TasksConfig()
    pool: PoolConfig = PoolConfig()
    evolve: EvolveConfig = EvolveConfig()
    rig: RigConfig = RigConfig()
    sandbox: SandboxConfig = SandboxConfig()
    rollout: RolloutConfig = RolloutConfig()
    parallel: ParallelConfig = ParallelConfig()
    vllm: VllmConfig = VllmConfig()
    cluster: ClusterConfig = ClusterConfig()
    """These keys describe the machines for a dry run's [memory estimate](../how-to/scaling.md#memory). A real run uses
    the machines that it finds."""
    eval: EvalConfig = EvalConfig()
    endpoint: EndpointConfig | None = None
    """The endpoint is a server whose model RSR can use as its teacher, planner or judge."""
    author: AuthorConfig | None = None
    """The author is the language model that [writes tasks and wrappers](../how-to/evolution.md#the-author)."""
    wandb: WandbConfig = WandbConfig()
    checkpoints: CheckpointsConfig = CheckpointsConfig()
    steer: OptionalSteer = None
    """Setting `steer: true`, or any of these keys, turns [self-steering](../concepts/steering.md) on."""
    stages: tuple[AnyStageConfig, ...] = ()
    """The list of stages. Each has a `kind`, and the keys that are listed under that kind below."""

    @classmethod
    def from_stored(cls, keys: dict[str, Any]) -> Self:
        """The recipe in a run's records. No plug-in that it names is imported."""
        return cls.model_validate(keys, context=STORED)

    @property
    def server_gpus(self) -> int:
        """How many of each node's GPUs the trainer leaves to vLLM."""
        return self.vllm.own_gpus if self.rollout.sampler == "vllm" else 0

    @property
    def sandboxes(self) -> SandboxConfig:
        """The `sandbox` section, with what `run.deterministic` adds to it."""
        return self.sandbox.model_copy(update={"fixed_dates": self.sandbox.fixed_dates or self.run.deterministic})

    @property
    def all_harnesses(self) -> list[HarnessConfig]:
        discovering = (stage.discovery.harness for stage in self.stages if isinstance(stage, RsrConfig))
        return [harness for group in (self.rollout.harnesses, *discovering) for harness in group]

    @property
    def overlaps(self) -> bool:
        return any(isinstance(stage, RprConfig) and stage.max_staleness for stage in self.stages)

    @property
    def lockstep(self) -> bool:
        """Whether a batch is sampled the same whatever the timing."""
        return self.run.deterministic and not self.overlaps

    def weight_sync(self, has_gpus: bool) -> str:
        """`vllm.sync`, with `auto` settled."""
        if self.vllm.sync != "auto":
            return self.vllm.sync
        if self.model.lora:
            return "adapter"
        return "nccl" if has_gpus and self.vllm.own_gpus and not self.vllm.python else "checkpoint"

    @property
    def chooses_stages(self) -> bool:
        """Then `stages` is what it chooses from, and not an order."""
        return bool(self.steer and self.steer.has_budget)

    def stage_names(self, earlier: Sequence[str] = ()) -> list[str]:
        """`rsr-1`, `rpr-1`, `rsr-2`, and so on. A branch numbers them on from its parent's `earlier` stages."""
        names = list(earlier)
        for stage in self.stages:
            names.append(stage.name_after(names))
        return names[len(earlier) :]

    @model_validator(mode="after")
    def _parts_agree(self, info: ValidationInfo) -> Self:
        if info.context == STORED:
            return self
        if self.rollout.max_reply_tokens >= self.rollout.max_context_tokens:
            raise ValueError("rollout.max_reply_tokens: must be below rollout.max_context_tokens")
        if self.tasks.test_share + self.tasks.validation_share >= 1:
            raise ValueError("tasks.test_share: together with tasks.validation_share it leaves nothing to train on")
        has_critic = False
        may_inherit = self.chooses_stages or bool(self.run.branch_from)
        for index, stage in enumerate(self.stages):
            if isinstance(stage, UserStageConfig):
                if self.chooses_stages:
                    raise ValueError(
                        f"stages[{index}]: a run with a budget chooses only among the built-in stages; remove "
                        "steer.max_minutes and steer.max_episodes"
                    )
                may_inherit = True  # it may leave a critic
            elif isinstance(stage, RsrConfig):
                if stage.uses_endpoint and not (self.endpoint and self.endpoint.model):
                    key = f"stages[{index}].{'discovery.teacher' if stage.discovery.teacher else 'rewrite'}"
                    raise ValueError(f"{key}: uses an endpoint; set endpoint.url and endpoint.model")
            elif isinstance(stage, RprConfig) and stage.uses_critic:
                key = f"stages[{index}].critic.cold_start"
                if stage.critic.cold_start and has_critic and not self.chooses_stages:
                    raise ValueError(f"{key}: would discard the critic that an earlier stage trained; set it to false")
                if not stage.critic.cold_start and not has_critic and not may_inherit:
                    raise ValueError(f"{key}: no earlier stage leaves a critic; set it to true to start a new one")
                if stage.critic.layers and stage.critic.layers <= self.model.freeze_layers:
                    raise ValueError(f"stages[{index}].critic.layers: must be above model.freeze_layers")
                has_critic = True
        return self

    @model_validator(mode="after")
    def _harnesses_agree(self) -> Self:
        usual = self.rollout.harnesses
        for index, stage in enumerate(self.stages):
            if isinstance(stage, RigStageConfig) and usual != (OWN_LOOP,):
                raise ValueError(f"stages[{index}]: wrappers cannot see a harness's commands; remove this rig stage")
            if isinstance(stage, RprConfig) and stage.guidance and OWN_LOOP not in usual:
                raise ValueError(
                    f"stages[{index}].guidance: only termrise's own loop can be guided; remove it, or add termrise "
                    "to rollout.harness"
                )
            if isinstance(stage, SftStageConfig) and stage.references and OWN_LOOP not in usual:
                raise ValueError(
                    f"stages[{index}].references: only termrise's own loop can play them; train on data in the "
                    "harness's format, or add termrise to rollout.harness"
                )
            if isinstance(stage, RsrConfig):
                for key, harnesses in (("discovery", stage.discovery.harness or usual), ("rewrite", usual)):
                    if getattr(stage, key).examples and OWN_LOOP not in harnesses:
                        raise ValueError(
                            f"stages[{index}].{key}.examples: only termrise's own loop shows examples; set it to false"
                        )
        return self

    @model_validator(mode="after")
    def _machines_agree(self) -> Self:
        if self.rollout.sampler != "vllm":
            if self.vllm.urls:
                raise ValueError("vllm.urls: the in-process sampler would ignore them; set rollout.sampler to vllm")
            return self
        if self.vllm.sync == "adapter" and not self.model.lora:
            raise ValueError("vllm.sync: there is no adapter to send; set model.lora, or set this to auto")
        if self.vllm.share_gpus:
            parallel = self.parallel
            if parallel.strategy == "zero3" and parallel.offload == "none":
                raise ValueError("vllm.share_gpus: the trainer must make room; set parallel.offload to optimizer")
            if parallel.strategy != "zero3" and not parallel.offload_idle:
                raise ValueError("vllm.share_gpus: the trainer must make room; set parallel.offload_idle to true")
            if self.overlaps:
                raise ValueError("vllm.share_gpus: a sleeping server cannot overlap; set every max_staleness to 0")
            if self.model.lora and self.parallel.strategy != "ddp":
                raise ValueError("vllm.share_gpus: ZeRO keeps frozen weights on the GPU; set parallel.strategy to ddp")
        return self
