"""The schema of how a run uses its machines."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, HttpUrl, model_validator

from .section import Count, Fraction, Names, Positive, Section, Size, listed


class LoraConfig(Section):
    rank: Size = 16
    """The rank of each LoRA adapter."""
    alpha: Positive = 32.0
    """LoRA's alpha. An adapter's output is scaled by `alpha / rank`."""
    targets: Names = ()
    """The names of the linear layers to adapt, such as `q_proj`. If empty, all are adapted. Embeddings, the output head
    and fused experts are never adapted."""


class ParallelConfig(Section):
    strategy: Literal["ddp", "zero2", "zero3"] = "ddp"
    """How ranks share the training of actor and critic, in SFT and PPO. `ddp` gives each rank a full copy. `zero2`
    shards gradients and optimiser state, and `zero3` also shards the weights."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """What ZeRO keeps in host memory: `optimizer` for the optimiser state, or `all` (ZeRO-3) for weights too."""
    offload_idle: bool = False
    """If true, actor and critic are on the GPU only for their own updates. With ZeRO-3, use `offload` instead."""
    mlp_tiles: Size = 1
    """With ZeRO, DeepSpeed's tiling runs each MLP on this many slices of a packed sequence in turn."""
    sequence_parallel: Size = 1
    """With ZeRO, this many neighbouring ranks [share each pack](../how-to/scaling.md#long-episodes), by DeepSpeed's
    Ulysses. It must divide the number of ranks and the model's number of attention heads."""
    ranks: Size | None = None
    """How many ranks to start on each node, if no launcher has started them. If unset, there is one for each GPU that
    vLLM leaves free. Several ranks also work on a CPU."""

    @model_validator(mode="after")
    def _strategy_allows(self) -> Self:
        if self.offload == "all" and self.strategy != "zero3":
            raise ValueError("only ZeRO-3 offloads weights: set strategy to zero3, or offload to optimizer")
        if self.strategy == "zero3" and self.offload_idle:
            raise ValueError("ZeRO-3 cannot move an idle model: in place of offload_idle, set offload to optimizer")
        if self.strategy == "ddp" and (self.offload != "none" or self.mlp_tiles > 1 or self.sequence_parallel > 1):
            raise ValueError("offload, mlp_tiles and sequence_parallel are DeepSpeed's: set strategy to zero2 or zero3")
        return self


class VllmConfig(Section):
    urls: Annotated[tuple[HttpUrl, ...], BeforeValidator(listed)] = ()
    """The URLs of vLLM servers that you run yourself. If any are given, termrise starts none."""
    api_key_env: str = "VLLM_API_KEY"
    """The environment variable that holds the vLLM servers' API key."""
    replicas: Size = 1
    """How many vLLM servers termrise starts on each node."""
    tensor_parallel: Size = 1
    """How many GPUs each vLLM server uses."""
    share_gpus: bool = False
    """If true, the servers use the trainer's GPUs, and sleep while it trains. This needs `parallel.offload_idle`, or
    `parallel.offload` under ZeRO-3."""
    memory_share: Fraction = 0.85
    """The share of each of its GPUs' memory that a vLLM server may use."""
    python: str | None = None
    """The Python interpreter that runs the vLLM servers. If unset, it is the one that runs termrise."""
    arguments: Names = ()
    """Further command-line flags for the vLLM servers."""
    sync: Literal["auto", "adapter", "checkpoint", "nccl"] = "auto"
    """How new weights reach the servers. `adapter` and `checkpoint` go through `run.dir`. `nccl` sends them between
    GPUs, and needs vLLM in the trainer's environment too. `auto` means `adapter` under LoRA, `nccl` if termrise starts
    the servers from its own environment on GPUs of their own, and otherwise `checkpoint`."""
    start_timeout_s: Positive = 1200.0
    """How long a vLLM server may take to start, in seconds."""
    request_timeout_s: Positive = 3600.0
    """How long a vLLM server may take over one reply, in seconds."""
    retries: Count = 5
    """How often a failed request to a vLLM server is retried."""
    restarts: Count = 3
    """How often termrise may restart each vLLM server that it started."""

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
    """The number of nodes that the estimate assumes."""
    gpus_per_node: Size | None = None
    """The number of GPUs on each node. If unset, the estimate uses this host's number."""
    gpu_memory_gib: Positive | None = None
    """The memory of each GPU, in GiB. If unset, the estimate uses this host's GPUs."""
    host_memory_gib: Positive | None = None
    """The host memory of each node, in GiB. If unset, it is checked only on the machine that would run the recipe."""
    check_fit: bool = True
    """If false, a run starts even though the estimate says that it cannot fit."""
