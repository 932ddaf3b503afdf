"""Estimates of peak memory, in bytes, for an episode of the longest length that a recipe allows."""

from ...configs.model import GPU_LOGIT_ROWS
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from .shape import Shape, read_shape

GIB = 2**30
# DeepSpeed's defaults, in values: each model's bucket of gradients, and the weights that ZeRO-3 keeps gathered.
ZERO_BUCKET, ZERO_GATHERED = 5e8, 1e9
_RUNTIME = 3 * GIB  # CUDA's context, NCCL's buffers and fragmentation
_LOGIT_COPIES = 5  # in fp32, of one chunk, during its backward pass


def trainer_bytes(recipe: Recipe, shape: Shape, ranks: int) -> dict[str, float]:
    """For each GPU that trains, by part."""
    size, tokens = _value_bytes(recipe), _pack_tokens(recipe, shape)
    kept = {"keep": shape.layers * layer_activations(shape, size), "recompute": _layer_inputs(recipe, shape)}
    # The backward pass is in the head or in one layer. A layer holds its activations and some of their gradients.
    in_layer = tokens * 1.3 * layer_activations(shape, size, recipe.parallel.mlp_tiles)
    in_head = _LOGIT_COPIES * 4 * shape.vocabulary * min(tokens, GPU_LOGIT_ROWS) + 20 * tokens * shape.width
    if not (recipe.model.lora or recipe.model.freeze_embeddings):
        in_head += 4 * shape.embedding  # its gradient is summed over the chunks in fp32
    parts = {
        "weights and optimisers": sum(_model_bytes(recipe, shape, ranks)),
        "activations": tokens * kept.get(recipe.model.activations_for(shape.layers, shape.width), 0),
        "backward pass": max(in_layer, in_head),
        "runtime": _RUNTIME,
    }
    if recipe.rollout.sampler == "in-process":
        cache = max(recipe.rollout.cache_tokens, _context_tokens(recipe, shape))
        parts["sampler"] = _sampler_bytes(recipe, shape) + size * cache * (shape.cache_values + shape.width)
    return parts


def server_bytes(recipe: Recipe, shape: Shape) -> float:
    """The least that each GPU of a vLLM server needs: the weights, and the cache of one episode."""
    values = shape.parameters + _context_tokens(recipe, shape) * shape.cache_values
    return _value_bytes(recipe) * values / recipe.vllm.tensor_parallel + _RUNTIME


def idle_trainer_bytes(recipe: Recipe, shape: Shape, ranks: int) -> float:
    """What stays on a GPU while a server that shares it is awake. Only ZeRO-3 leaves weights there."""
    return _RUNTIME + (_model_bytes(recipe, shape, ranks)[0] if recipe.parallel.strategy == "zero3" else 0)


def host_bytes(recipe: Recipe, shape: Shape, ranks: int, has_gpus: bool) -> float:
    """For each rank: what it offloads. On a CPU it is only the models, which are certain however short episodes are."""
    parallel = recipe.parallel
    resident = parallel.model_copy(update={"offload": "none", "offload_idle": False})
    whole = _model_bytes(recipe.model_copy(update={"parallel": resident}), shape, ranks)[0]
    if not has_gpus:
        return whole + (_sampler_bytes(recipe, shape) if recipe.rollout.sampler == "in-process" else 0)
    models = whole if parallel.offload_idle else whole - _model_bytes(recipe, shape, ranks)[0]
    offloads = recipe.model.activations == "offload"
    return models + (_pack_tokens(recipe, shape) * _layer_inputs(recipe, shape) if offloads else 0)


def layer_activations(shape: Shape, size: int, mlp_tiles: int = 1) -> float:
    """What one layer keeps of one token for the backward pass. Norms work in fp32."""
    attention = size * 3 * shape.query_width + 8 * shape.normed_width
    # The convolution's input, output and activation; the kernel's inputs; and a gated norm, mostly in fp32.
    recurrence = size * (3 * shape.convolved_width + 7 * shape.recurrent_width) + 16 * (
        shape.recurrent_width + shape.width
    )
    mixer = max(attention, recurrence if shape.recurrent_width else 0)
    return mixer + size * (2 * shape.width + 4 * shape.mlp_width / mlp_tiles)


def _model_bytes(recipe: Recipe, shape: Shape, ranks: int) -> tuple[float, float]:
    """What is held throughout, and what an update adds."""
    parallel, lora, size = recipe.parallel, recipe.model.lora, _value_bytes(recipe)
    rprs = [stage for stage in recipe.stages if isinstance(stage, RprConfig)]
    adapter = shape.layers * shape.layer_adapter(lora.rank) if lora else 0

    def split(layers_share: float, embeddings: int) -> tuple[float, float]:
        """(trained, frozen)"""
        whole = layers_share * shape.layer_parameters + embeddings
        trained_share = max(0, layers_share - recipe.model.freeze_layers / shape.layers)
        if lora:
            return trained_share * adapter, whole
        trained = trained_share * shape.layer_parameters + (0 if recipe.model.freeze_embeddings else embeddings)
        return trained, whole - trained

    models = [split(1, shape.parameters - shape.layer_parameters)]
    for critic in [stage.critic for stage in rprs if stage.uses_critic][:1]:
        trained, frozen = split(min(1, (critic.layers or shape.layers) / shape.layers), shape.embedding)
        models.append((trained, 0 if lora else frozen))
    if any(stage.kl_coef for stage in rprs):
        models.append((0, 0 if _shares_frozen(recipe) else shape.parameters))
    if teachers := [read_shape(stage.distillation.teacher).parameters for stage in rprs if stage.distillation]:
        in_fp32 = parallel.strategy == "ddp" and not lora  # as frozen weights are counted below, and a teacher is not
        models.append((0, max(teachers) * (size / 4 if in_fp32 else 1)))

    if parallel.strategy == "ddp":
        held = [12 * trained + (size if lora else 4) * frozen for trained, frozen in models]
        passing = models[0][0] * (4 if ranks == 1 else 8)  # gradients, and DDP's buckets of them
        if size == 2 and not lora and recipe.model.activations_for(shape.layers, shape.width) == "keep":
            passing += 2 * shape.layer_parameters  # the casts that the backward pass needs
    else:
        weights = 0 if parallel.offload == "all" else size / (ranks if parallel.strategy == "zero3" else 1)
        state = 16 / ranks if parallel.offload == "none" else 0  # fp32 master, two moments and the gradient
        held = [weights * (trained + frozen) + state * trained for trained, frozen in models]
        gathered = shape.embedding + min(shape.layer_parameters, ZERO_GATHERED) if parallel.strategy == "zero3" else 0
        passing = size * (gathered + len(models) * ZERO_BUCKET)
    return max(held) if parallel.offload_idle else sum(held), passing


def _shares_frozen(recipe: Recipe) -> bool:
    return bool(recipe.model.lora) and recipe.parallel.strategy == "ddp" and not recipe.parallel.offload_idle


def _sampler_bytes(recipe: Recipe, shape: Shape) -> float:
    return 0 if _shares_frozen(recipe) else _value_bytes(recipe) * shape.parameters


def _layer_inputs(recipe: Recipe, shape: Shape) -> float:
    in_fp32 = recipe.parallel.strategy == "ddp" and not recipe.model.lora
    return shape.layers * shape.width * (4 if in_fp32 else _value_bytes(recipe))


def _value_bytes(recipe: Recipe) -> int:
    return 4 if recipe.model.precision == "fp32" else 2


def _context_tokens(recipe: Recipe, shape: Shape) -> int:
    return min(recipe.rollout.max_context_tokens, shape.max_tokens or recipe.rollout.max_context_tokens)


def _pack_tokens(recipe: Recipe, shape: Shape) -> float:
    """Those that one rank holds."""
    return max(recipe.model.micro_batch_tokens, _context_tokens(recipe, shape)) / recipe.parallel.sequence_parallel
