"""Says whether a recipe fits its GPUs, and what to change if not."""

import os
import subprocess
from contextlib import suppress

from ...configs.errors import UserError
from ...configs.loader import load_recipe
from ...configs.schema import Recipe
from ...training.samplers.requirements import ranks_per_node
from .memory import GIB, idle_trainer_bytes, offloaded_activation_bytes, server_bytes, trainer_bytes
from .shape import Shape, read_shape

Change = dict[str, object]


def describe_memory(recipe: Recipe) -> list[str]:
    cards = [] if recipe.model.device == "cpu" else _local_cards_gib()
    card_gib = recipe.cluster.gpu_memory_gib or min(cards, default=None)
    gpus = recipe.cluster.gpus_per_node or len(cards)
    try:
        ranks = recipe.cluster.nodes * ranks_per_node(recipe, gpus)
        shape = read_shape(recipe.model.source)
    except UserError as error:
        return [f"CANNOT FIT: {error}"]
    except Exception as error:  # the hub's client has many kinds, and none should fail a dry run
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return [f"Memory: no estimate, since the config of {recipe.model.name} cannot be read ({cause})"]
    parts = trainer_bytes(recipe, shape, ranks)
    listing = ", ".join(f"{name} {size / GIB:.1f}" for name, size in parts.items())
    lines = [
        f"Memory, estimated for {shape.parameters / 1e9:.2f}B parameters and the longest episode:",
        f"  each training GPU, of {ranks}: {sum(parts.values()) / GIB:.1f} GiB ({listing})",
    ]
    if host := offloaded_activation_bytes(recipe, shape):
        lines.append(f"  host memory for each rank's activations: {host / GIB:.1f} GiB")
    server_gib = server_bytes(recipe, shape) / GIB if recipe.rollout.sampler == "vllm" and not recipe.vllm.urls else 0
    if server_gib:
        lines.append(f"  each vLLM GPU: at least {server_gib:.1f} GiB")
    if card_gib is None:
        return [*lines, "  no GPU here; set cluster.gpus_per_node and cluster.gpu_memory_gib to check against yours"]
    faults = []
    if sum(parts.values()) > card_gib * GIB:
        faults.append(f"  CANNOT FIT in {card_gib:.0f} GiB: {_way_to_fit(recipe, shape, ranks, card_gib)}")
    if server_gib > card_gib * recipe.vllm.memory_share:
        faults.append("  vLLM CANNOT FIT: raise vllm.tensor_parallel, or lower rollout.max_context_tokens")
    if server_gib and recipe.vllm.share_gpus:
        left = 1 - idle_trainer_bytes(recipe, shape, ranks) / GIB / card_gib
        if recipe.vllm.memory_share > left:
            faults.append(f"  vLLM CANNOT FIT beside the idle trainer: lower vllm.memory_share to {left - 0.01:.2f}")
    return lines + (faults or [f"  fits in {card_gib:.0f} GiB"])


def remedies(recipe: Recipe) -> list[str]:
    """For a run that did run out of memory."""
    keys = "model.micro_batch_tokens, rollout.max_context_tokens"
    keys += " or rollout.cache_tokens" if recipe.rollout.sampler == "in-process" else " or vllm.memory_share"
    return [f"lower {keys}", *(f"set {_spelled(change)}" for change, _ in _changes(recipe)[:3])]


def _way_to_fit(recipe: Recipe, shape: Shape, ranks: int, card_gib: float) -> str:
    """The cheapest changes that help, up to the one that makes it fit."""
    needed = sum(trainer_bytes(recipe, shape, ranks).values())
    made: Change = {}
    while needed > card_gib * GIB:
        for change, changed in _changes(recipe):
            if (less := sum(trainer_bytes(changed, shape, ranks).values())) < 0.97 * needed:
                recipe, needed, made = changed, less, made | change
                break
        else:
            return "use more or larger GPUs, or a smaller model"
    return f"set {_spelled(made)} to need {needed / GIB:.1f} GiB"


def _changes(recipe: Recipe) -> list[tuple[Change, Recipe]]:
    """Those that are left to try and give a valid recipe: first what costs only time, then what changes training."""
    model, parallel, context = recipe.model, recipe.parallel, recipe.rollout.max_context_tokens
    split: Change = {"parallel.strategy": "zero3"} | ({"parallel.offload_idle": False} if parallel.offload_idle else {})
    options: list[tuple[bool, Change]] = [
        (model.activations == "keep", {"model.activations": "recompute"}),
        (parallel.strategy != "zero3", split),
        (not parallel.offload_idle, {"parallel.offload_idle": True}),
        (parallel.mlp_tiles < 8, {"parallel.mlp_tiles": 8}),
        (model.activations == "recompute", {"model.activations": "offload"}),
        (parallel.offload == "none", {"parallel.offload": "optimizer"}),
        (parallel.strategy != "zero3" and parallel.offload == "none", split | {"parallel.offload": "optimizer"}),
        (parallel.offload == "optimizer", {"parallel.offload": "all"}),
        (not model.lora, {"model.lora.rank": 16}),
        (model.micro_batch_tokens > context, {"model.micro_batch_tokens": context}),
        (True, {"rollout.max_context_tokens": context // 2}),
    ]
    found = []
    for change in (change for applies, change in options if applies):
        with suppress(UserError):
            found.append((change, load_recipe(None, _spelled(change).split(), recipe.model_dump(mode="json"))))
    return found


def _spelled(change: Change) -> str:
    return " ".join(f"{key}={str(value).lower()}" for key, value in change.items())


def _local_cards_gib() -> list[float]:
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        command.append(f"--id={visible}")
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
        return [int(mib) / 1024 for mib in listing.split()]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
