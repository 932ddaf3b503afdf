"""The recipe. docs/recipes.md explains each key."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .care import Checkpoints, OptionalSteer
from .endpoints import Author, Endpoint
from .growth import Evolve, Pool, Rig
from .sandbox import Sandbox
from .scale import Cluster, Lora, Parallel, Vllm
from .section import Count, Fraction, Names, Positive, Section, Share, Size
from .stages import RprStage, RsrStage, SftStage, StageConfig


class Run(Section):
    dir: str = Field(default="runs/default", min_length=1)
    seed: Count = 0
    deterministic: bool = False
    branch_from: str | None = Field(default=None, min_length=1)


class Model(Section):
    name: str = Field(min_length=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    freeze_embeddings: bool = False
    freeze_layers: Count = 0
    micro_batch_tokens: Size = 2048
    activations: Literal["keep", "recompute", "offload"] = "keep"
    lora: Lora | None = None

    @model_validator(mode="after")
    def _freezing_saves_work(self) -> Self:
        if self.freeze_layers and not (self.freeze_embeddings or self.lora):
            raise ValueError("freeze_layers saves nothing above trained embeddings: set freeze_embeddings to true")
        return self


class Builtin(Section):
    """How many instances to generate for each split."""

    families: Names = ()
    seed: Count = 0
    train: Size = 840
    validation: Count = 0
    test: Size = 280
    unseen_phrasing: Count = 56
    unseen_family: Count = 40


class Tasks(Section):
    path: Names = Field(default=("builtin",), min_length=1)
    weights: tuple[Positive, ...] = ()
    validation_path: Names = ()
    test_path: Names = ()
    validation_share: Share = 0.0
    test_share: Share = 0.2
    overlap_words: Size | None = 13
    builtin: Builtin = Builtin()

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights and len(self.weights) != len(self.path):
            raise ValueError(f"path has {len(self.path)} sources and weights {len(self.weights)}: give one for each")
        return self


def _off(value: Any) -> Any:
    """YAML reads a bare `off` as false."""
    return "off" if value is False else value


class Rollout(Section):
    protocol: str = "bash"
    prompts: Literal["own", "harbor"] = "own"
    harbor_env: str | None = None
    thinking: Annotated[Literal["off", "keep", "drop"], BeforeValidator(_off)] = "drop"
    max_thinking_tokens: Size | None = None
    template_options: dict[str, Any] = Field(default_factory=dict)
    summarise: bool = True
    sampler: Literal["in-process", "vllm"] = "in-process"
    one_line: bool = False
    concurrency: Size = 64
    max_turns: Size = 50
    max_reply_tokens: Size = 1024
    max_context_tokens: Size = 8192
    cache_tokens: Size = 32768
    error_retries: Count = 1

    @model_validator(mode="after")
    def _suit_the_protocol(self) -> Self:
        if self.prompts == "harbor" and not self.protocol.startswith("terminus-2"):
            raise ValueError("Harbor's prompts are for Terminus-2: set protocol to terminus-2 or terminus-2-xml")
        if self.one_line and self.protocol.startswith(("terminus-2", "tools")):
            raise ValueError("one_line is for the bash protocol: set it to false")
        if self.max_thinking_tokens and self.max_thinking_tokens >= self.max_reply_tokens:
            raise ValueError("max_reply_tokens includes the reasoning: raise it above max_thinking_tokens")
        return self


class Eval(Section):
    temperature: Positive = 1.0
    top_p: Fraction = 1.0


class Wandb(Section):
    mode: Literal["auto", "offline", "disabled"] = "auto"
    project: str = "termrise"


class Recipe(Section):
    format_version: Literal[1] = 1
    run: Run = Run()
    model: Model
    tasks: Tasks = Tasks()
    pool: Pool = Pool()
    evolve: Evolve = Evolve()
    rig: Rig = Rig()
    sandbox: Sandbox = Sandbox()
    rollout: Rollout = Rollout()
    parallel: Parallel = Parallel()
    vllm: Vllm = Vllm()
    cluster: Cluster = Cluster()
    eval: Eval = Eval()
    endpoint: Endpoint | None = None
    author: Author | None = None
    wandb: Wandb = Wandb()
    checkpoints: Checkpoints = Checkpoints()
    steer: OptionalSteer = None
    stages: tuple[StageConfig, ...] = ()

    @property
    def server_gpus(self) -> int:
        """How many of each node's GPUs the trainer leaves to vLLM."""
        return self.vllm.own_gpus if self.rollout.sampler == "vllm" else 0

    @property
    def sandboxes(self) -> Sandbox:
        """The `sandbox` section, with what `run.deterministic` adds to it."""
        return self.sandbox.model_copy(update={"fixed_dates": self.sandbox.fixed_dates or self.run.deterministic})

    @property
    def overlaps(self) -> bool:
        return any(isinstance(stage, RprStage) and stage.max_staleness for stage in self.stages)

    @property
    def chooses_stages(self) -> bool:
        """Then `stages` is what it chooses from, and not an order."""
        return bool(self.steer and self.steer.has_budget)

    def teachers(self, stage: StageConfig) -> list[str]:
        """What a stage learns from besides the policy's own episodes."""
        if not isinstance(stage, RsrStage):
            return [f"the dataset {Path(name).name}" for name in stage.data] if isinstance(stage, SftStage) else []
        model = self.endpoint.model if self.endpoint else ""
        return [
            *([f"the teacher {model}"] if stage.discovery.teacher else []),
            *(f"successes imported from {Path(name).name}" for name in stage.discovery.imported),
            *([f"runbooks by {model}"] if stage.rewrite.planner == "endpoint" else []),
        ]

    def stage_names(self, earlier: Iterable[str] = ()) -> list[str]:
        """`rsr-1`, `rpr-1`, `rsr-2`, ...: each stage's kind, and its number among that kind after the `earlier`."""
        seen = Counter(name.partition("-")[0] for name in earlier)
        names = []
        for stage in self.stages:
            seen[stage.kind] += 1
            names.append(f"{stage.kind}-{seen[stage.kind]}")
        return names

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.rollout.max_reply_tokens >= self.rollout.max_context_tokens:
            raise ValueError("rollout.max_reply_tokens: must be below rollout.max_context_tokens")
        if self.tasks.test_share + self.tasks.validation_share >= 1:
            raise ValueError("tasks.test_share: together with tasks.validation_share it leaves nothing to train on")
        has_critic = False
        may_inherit = self.chooses_stages or bool(self.run.branch_from)
        for index, stage in enumerate(self.stages):
            if isinstance(stage, RsrStage):
                if stage.uses_endpoint and not (self.endpoint and self.endpoint.model):
                    key = f"stages[{index}].{'discovery.teacher' if stage.discovery.teacher else 'rewrite'}"
                    raise ValueError(f"{key}: uses an endpoint; set endpoint.url and endpoint.model")
            elif isinstance(stage, RprStage) and stage.advantage == "gae":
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
