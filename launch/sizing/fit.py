"""Says whether a recipe fits a machine's GPUs, host memory and disk, and what to change if not."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...configs.errors import UserError
from ...configs.scale import ClusterConfig
from ...configs.schema import Recipe
from ...training.samplers.requirements import check_sequence_groups, ranks_per_node
from .disk import estimate_sizes, room_for, weight_bytes
from .memory import GIB, host_bytes, idle_trainer_bytes, server_bytes, trainer_bytes
from .remedies import disk_changes, gpu_changes, host_changes, way_to_fit
from .shape import Shape, read_shape


@dataclass(frozen=True)
class Machine:
    """What is None is unknown, and is not checked."""

    nodes: int
    gpus: int
    """On each node."""
    gpu_gib: float | None
    host_gib: float | None
    disk_gib: float | None
    launched: int = 0
    """How many ranks have been started on each node."""


@dataclass(frozen=True)
class Fit:
    lines: list[str]
    faults: list[str] = field(default_factory=list)

    def require(self, cluster: ClusterConfig) -> None:
        if self.faults and cluster.check_fit:
            raise UserError(
                "\n".join([*self.faults, "This is an estimate. To try anyway, set cluster.check_fit=false"])
            )


def this_machine(recipe: Recipe, nodes: int, launched: int = 0, uses_gpus: bool = True) -> Machine:
    cards = _local_cards_gib() if uses_gpus and recipe.model.device != "cpu" else []
    disk_gib = room_for(Path(recipe.run.dir).expanduser()) / GIB
    return Machine(nodes, len(cards), min(cards, default=None), _host_gib(), disk_gib, launched)


def described_machine(recipe: Recipe) -> Machine:
    """For a dry run: this one, but for what the `cluster` keys say."""
    cluster, own = recipe.cluster, this_machine(recipe, recipe.cluster.nodes)
    if recipe.model.device == "cpu":
        return own
    gpus = cluster.gpus_per_node or own.gpus
    host_gib, disk_gib = (own.host_gib, own.disk_gib) if gpus == own.gpus else (None, None)
    return Machine(
        own.nodes, gpus, cluster.gpu_memory_gib or own.gpu_gib, cluster.host_memory_gib or host_gib, disk_gib
    )


def check_fit(recipe: Recipe, machine: Machine) -> Fit:
    try:
        local = ranks_per_node(recipe, machine.gpus, machine.launched)
        check_sequence_groups(recipe, ranks := machine.nodes * local)
        shape = read_shape(recipe.model.source)
    except UserError as error:
        return Fit([], [str(error)])
    except Exception as error:  # the hub's client has many kinds, and none should stop a run
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return Fit([f"Memory: no estimate, since the config of {recipe.model.name} cannot be read ({cause})"])

    def on_gpu(recipe: Recipe) -> float:
        return sum(trainer_bytes(recipe, shape, ranks).values()) / GIB

    def on_host(recipe: Recipe) -> float:
        return local * host_bytes(recipe, shape, ranks, bool(machine.gpus)) / GIB

    def on_disk(recipe: Recipe) -> float:
        """A run on a CPU may well end before its first checkpoint."""
        return weight_bytes(recipe, estimate_sizes(recipe, shape))[bool(machine.gpus)] / GIB

    listing = ", ".join(f"{name} {size / GIB:.1f}" for name, size in trainer_bytes(recipe, shape, ranks).items())
    lines = [
        f"Memory, estimated for {shape.parameters / 1e9:.2f}B parameters and the longest episode:",
        f"  each training GPU, of {ranks}: {on_gpu(recipe):.1f} GiB ({listing})",
        f"  each node's host memory: at least {on_host(recipe):.1f} GiB",
        f"  disk: at least {on_disk(recipe):.1f} GiB",
    ]
    demands = (
        ("each GPU's memory", machine.gpu_gib, on_gpu, partial(gpu_changes, shape=shape, ranks=local)),
        ("host memory", machine.host_gib, on_host, partial(host_changes, has_gpus=bool(machine.gpus))),
        (f"the free disk at {recipe.run.dir}", machine.disk_gib, on_disk, disk_changes),
    )
    faults = [
        f"the run needs {needed(recipe):.1f} GiB and cannot fit in {where}, which is {room:.1f} GiB: "
        f"{way_to_fit(recipe, needed, room, changes)}"
        for where, room, needed, changes in demands
        if room is not None and needed(recipe) > room
    ]
    if recipe.rollout.sampler == "vllm" and not recipe.vllm.urls:
        lines.append(f"  each vLLM GPU: at least {server_bytes(recipe, shape) / GIB:.1f} GiB")
        faults += _server_faults(recipe, shape, ranks, machine.gpu_gib * GIB) if machine.gpu_gib else []
    if machine.gpu_gib is None:
        lines.append("  no GPU here; set cluster.gpus_per_node and cluster.gpu_memory_gib to check against yours")
    elif not faults:
        lines.append(f"  fits in {machine.gpu_gib:.0f} GiB")
    return Fit([*lines, *_repeated_work(recipe, shape)], faults)


def _server_faults(recipe: Recipe, shape: Shape, ranks: int, card: float) -> Iterator[str]:
    if server_bytes(recipe, shape) > card * recipe.vllm.memory_share:
        yield "vLLM cannot fit: raise vllm.tensor_parallel, or lower rollout.max_context_tokens"
    if recipe.vllm.share_gpus and recipe.vllm.memory_share > (
        left := 1 - idle_trainer_bytes(recipe, shape, ranks) / card
    ):
        yield f"vLLM cannot fit beside the idle trainer: lower vllm.memory_share to {left - 0.01:.2f}"


def _repeated_work(recipe: Recipe, shape: Shape) -> Iterator[str]:
    if not shape.shares_prefixes and recipe.rollout.thinking == "drop" and (turns := recipe.rollout.max_turns) > 1:
        yield (
            f"This architecture cannot share prefixes. If its template drops reasoning, an episode of {turns} turns "
            f"costs about {(turns + 1) / 2:.0f} times its tokens; rollout.thinking=keep or off avoids that."
        )


def _host_gib() -> float:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):  # a container's, which is `max` if there is none
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits) / GIB


def _local_cards_gib() -> list[float]:
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        command.append(f"--id={visible}")
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
        return [int(mib) / 1024 for mib in listing.split()]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
