"""The schema of how a run uses its machines."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, HttpUrl, model_validator

from .section import Count, Fraction, Names, Positive, Section, Size, listed


class LoraConfig(Section):
    rank: Size = 16
    """Of each adapter."""
    alpha: Positive = 32.0
    """Its scale is this over the rank."""
    targets: Names = ()
    """Names of linear layers, such as `q_proj`; with none, all. Embeddings, the output head and fused experts are never
    adapted."""


class ParallelConfig(Section):
    strategy: Literal["ddp", "zero2", "zero3"] = "ddp"
    """`zero2` splits gradients and optimisers, and `zero3` also weights. For SFT, actor and critic alike."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """With ZeRO, `optimizer` keeps it in host memory; with ZeRO-3, `all` keeps the weights there too."""
    offload_idle: bool = False
    """Actor and critic are on the GPU only for their own updates. Not with ZeRO-3, where `offload` serves."""
    mlp_tiles: Size = 1
    """With ZeRO, each MLP runs on this many stretches of a pack in turn, through DeepSpeed's tiling."""
    ranks: Size | None = None
    """On each node, when no launcher has started them. Without it, one for each GPU that vLLM leaves. Also works on a
    CPU."""

    @model_validator(mode="after")
    def _strategy_allows(self) -> Self:
        if self.offload == "all" and self.strategy != "zero3":
            raise ValueError("only ZeRO-3 offloads weights: set strategy to zero3, or offload to optimizer")
        if self.strategy == "zero3" and self.offload_idle:
            raise ValueError("ZeRO-3 cannot move an idle model: in place of offload_idle, set offload to optimizer")
        if self.strategy == "ddp" and (self.offload != "none" or self.mlp_tiles > 1):
            raise ValueError("offload and mlp_tiles are DeepSpeed's: set strategy to zero2 or zero3")
        return self


class VllmConfig(Section):
    urls: Annotated[tuple[HttpUrl, ...], BeforeValidator(listed)] = ()
    """Servers that you run, in place of termrise's own."""
    api_key_env: str = "VLLM_API_KEY"
    """The variable that holds their key."""
    replicas: Size = 1
    """Servers on each node."""
    tensor_parallel: Size = 1
    """The GPUs of each."""
    share_gpus: bool = False
    """The servers use the trainer's GPUs, and sleep while it trains. Needs `parallel.offload_idle`, or
    `parallel.offload` under ZeRO-3."""
    memory_share: Fraction = 0.85
    """Of each server GPU."""
    python: str | None = None
    """What runs the servers, if not this Python."""
    arguments: Names = ()
    """Further flags for them."""
    sync: Literal["auto", "adapter", "checkpoint", "nccl"] = "auto"
    """How new weights travel. `auto` is `adapter` under LoRA and otherwise `checkpoint`; both go through `run.dir`.
    `nccl` goes between GPUs, and needs vLLM in the trainer's environment too."""
    start_timeout_s: Positive = 1200.0
    """For a server to come up."""
    request_timeout_s: Positive = 3600.0
    """For one reply."""
    retries: Count = 5
    """Of each request."""
    restarts: Count = 3
    """Of each server that termrise started."""

    @property
    def own_gpus(self) -> int:
        """How many of each node's GPUs the trainer leaves to the servers."""
        return 0 if self.urls or self.share_gpus else self.replicas * self.tensor_parallel

    @model_validator(mode="after")
    def _sync_can_work(self) -> Self:
        if self.share_gpus and self.sync == "nccl":
            raise ValueError("NCCL cannot send from a GPU to itself: with share_gpus, set sync to auto")
        return self


class ClusterConfig(Section):
    nodes: Size = 1
    """How many."""
    gpus_per_node: Size | None = None
    """Without it, this host's."""
    gpu_memory_gib: Positive | None = None
    """Without it, this host's."""
