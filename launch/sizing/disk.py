"""The disk that a run's models and checkpoints take, in bytes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ...configs.schema import Recipe
from ...configs.stages import RprConfig, StageConfig
from .shape import Shape

_CHECKPOINT_BYTES = 12  # a trained weight and Adam's two moments, in fp32


@dataclass(frozen=True)
class Sizes:
    actor_bytes: float
    critic_bytes: float
    actor_trained: float
    """How many parameters are trained."""
    critic_trained: float


def estimate_sizes(recipe: Recipe, shape: Shape) -> Sizes:
    """From the model's config alone. `auto` precision is taken to be bf16."""
    model, lora = recipe.model, recipe.model.lora
    in_fp32 = model.precision == "fp32" or (recipe.parallel.strategy == "ddp" and not lora)
    size, layer = 4 if in_fp32 else 2, shape.layer_parameters / shape.layers
    adapter = shape.layer_adapter(lora.rank) if lora else 0

    def trained(layers: int, embeddings: int) -> float:
        above = max(0, layers - model.freeze_layers)
        return above * adapter if lora else above * layer + (0 if model.freeze_embeddings else embeddings)

    critics = [stage.critic for stage in recipe.stages if isinstance(stage, RprConfig) and stage.uses_critic]
    layers = min(critics[0].layers or shape.layers, shape.layers) if critics else 0
    return Sizes(
        actor_bytes=size * shape.parameters + 4 * adapter * shape.layers,
        critic_bytes=4 * adapter * layers if lora else size * (layer * layers + shape.embedding),
        actor_trained=trained(shape.layers, shape.parameters - shape.layer_parameters),
        critic_trained=trained(layers, shape.embedding),
    )


def model_bytes(stage: StageConfig, sizes: Sizes) -> float:
    """What a finished stage leaves."""
    return stage.trains * (sizes.actor_bytes + stage.uses_critic * sizes.critic_bytes)


def checkpoint_bytes(stage: StageConfig, sizes: Sizes) -> float:
    """Of one checkpoint."""
    return stage.trains * _CHECKPOINT_BYTES * (sizes.actor_trained + stage.uses_critic * sizes.critic_trained)


def checkpoints_at_peak(recipe: Recipe) -> int:
    """Those that are kept, and the one that is being written."""
    return recipe.checkpoints.keep + 1


def weight_bytes(recipe: Recipe, sizes: Sizes) -> tuple[float, float]:
    """The models of all the stages, and the most that there is at any time, with checkpoints."""
    kept = peak = 0.0
    for stage in recipe.stages:
        kept += model_bytes(stage, sizes)
        peak = max(peak, kept + checkpoints_at_peak(recipe) * checkpoint_bytes(stage, sizes))
    return kept, peak


def room_for(run: Path) -> int:
    """What is free, and what a run that is resumed has written already."""
    written = sum(file.stat().st_size for file in run.glob("stages/**/*.safetensors"))
    return shutil.disk_usage(nearest_existing(run)).free + written


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())
