"""The changes that make a recipe smaller. Each list has first what costs only time, then what changes the training."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from ...configs.errors import UserError
from ...configs.loader import load_recipe
from ...configs.schema import Recipe
from .shape import Shape

Change = dict[str, object]
Changes = list[tuple[bool, Change]]
"""Each with whether it is left to try."""


def gpu_changes(recipe: Recipe, shape: Shape | None = None, ranks: int = 1) -> Changes:
    """`ranks` are those of one node."""
    model, parallel, context = recipe.model, recipe.parallel, recipe.rollout.max_context_tokens
    split: Change = {"parallel.strategy": "zero3"} | ({"parallel.offload_idle": False} if parallel.offload_idle else {})
    wider = 2 * parallel.sequence_parallel
    divides = shape is not None and shape.shares_prefixes and shape.heads % wider == ranks % wider == 0
    activations = model.activations_for(shape.layers, shape.width) if shape else model.activations
    return [
        (activations in ("keep", "auto"), {"model.activations": "recompute"}),
        (parallel.strategy != "zero3", split),
        (not parallel.offload_idle, {"parallel.offload_idle": True}),
        (parallel.mlp_tiles < 8, {"parallel.mlp_tiles": 8}),
        (model.micro_batch_tokens > context, {"model.micro_batch_tokens": context}),
        (divides, {"parallel.sequence_parallel": wider}),
        (activations == "recompute", {"model.activations": "offload"}),
        (parallel.offload == "none", {"parallel.offload": "optimizer"}),
        (parallel.strategy != "zero3" and parallel.offload == "none", split | {"parallel.offload": "optimizer"}),
        (parallel.offload == "optimizer", {"parallel.offload": "all"}),
        (not model.lora, {"model.lora.rank": 16}),
        (True, _shorter(recipe)),
    ]


def host_changes(recipe: Recipe, has_gpus: bool) -> Changes:
    ranks = recipe.parallel.ranks or 1
    return [
        (not has_gpus and ranks > 1, {"parallel.ranks": ranks // 2}),
        (recipe.model.activations == "offload", {"model.activations": "recompute"}),
        (not recipe.model.lora, {"model.lora.rank": 16}),
        (recipe.model.precision == "fp32", {"model.precision": "bf16"}),
        (True, _shorter(recipe)),
    ]


def disk_changes(recipe: Recipe) -> Changes:
    return [(recipe.checkpoints.keep > 1, {"checkpoints.keep": 1}), (not recipe.model.lora, {"model.lora.rank": 16})]


def way_to_fit(
    recipe: Recipe, needed: Callable[[Recipe], float], room: float, changes: Callable[[Recipe], Changes]
) -> str:
    """The cheapest changes that help, up to the one that makes it fit. Sizes are in GiB."""
    made: Change = {}
    while needed(recipe) > room:
        helpful = (each for each in _applied(recipe, changes(recipe)) if needed(each[1]) < 0.97 * needed(recipe))
        if not (found := next(helpful, None)):
            return "no setting is enough, so find more room, or choose a smaller model"
        made, recipe = made | found[0], found[1]
    return f"set {_spelled(made)} to need {needed(recipe):.1f} GiB"


def remedies(recipe: Recipe) -> list[str]:
    """For a run that did run out of memory."""
    keys = "model.micro_batch_tokens, rollout.max_context_tokens"
    keys += " or rollout.cache_tokens" if recipe.rollout.sampler == "in-process" else " or vllm.memory_share"
    cheapest = islice(_applied(recipe, gpu_changes(recipe)), 3)
    return [f"lower {keys}", *(f"set {_spelled(change)}" for change, _ in cheapest)]


def _shorter(recipe: Recipe) -> Change:
    half = recipe.rollout.max_context_tokens // 2
    packs: Change = {"model.micro_batch_tokens": half} if recipe.model.micro_batch_tokens > half else {}
    return {"rollout.max_context_tokens": half, **packs}


def _applied(recipe: Recipe, changes: Changes) -> Iterator[tuple[Change, Recipe]]:
    """Those that give a valid recipe."""
    for change in (change for is_left, change in changes if is_left):
        with suppress(UserError):
            yield change, load_recipe(None, _spelled(change).split(), recipe.model_dump(mode="json"))


def _spelled(change: Change) -> str:
    return " ".join(f"{key}={str(value).lower()}" for key, value in change.items())
