"""python -m benchmarks.rehearsal: each GPU recipe's update at its real shapes, on the meta device.

termrise's own CUDA path runs, with tensors that have sizes but no values, and every live tensor is counted. Weights,
optimiser state and ZeRO's buffers are added from the real parameters. The flash and delta-rule kernels' workspaces
follow their sources. Target: the dry run's estimate is 1.0 to 1.25 times the worst peak.
"""

import json
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from termrise.configs.loader import load_recipe
from termrise.launch.sizing.memory import GIB, ZERO_BUCKET, ZERO_GATHERED, trainer_bytes
from termrise.launch.sizing.shape import shape_of
from termrise.training.models.actor import Actor
from termrise.training.models.architecture import enable_packing, text_backbone
from termrise.training.models.critic import Critic
from termrise.training.models.hardware import Hardware
from termrise.training.models.lora import add_adapter, copy_sharing_frozen
from termrise.training.models.packing import Sample, packer_for
from termrise.training.models.ulysses import SequenceGroup
from termrise.training.samplers.requirements import ranks_per_node

_QWEN3 = {"model_type": "qwen3", "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
_QWEN3 |= {"head_dim": 128, "vocab_size": 151936}
MODELS = {
    "lora-1gpu": _QWEN3 | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "full-8gpu": _QWEN3 | {"hidden_size": 4096, "intermediate_size": 12288},
    "terminal-rsi": {
        **{"model_type": "qwen3_5_text", "num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 17408},
        **{"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256, "vocab_size": 248320},
        **{"linear_num_key_heads": 16, "linear_num_value_heads": 48},
        **{"linear_key_head_dim": 128, "linear_value_head_dim": 128},
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 16,
    },
}
_LAYERS = 4  # the others each add only their input, which is measured on these


def episode_shapes(tokens):
    """Each fills a pack of so many tokens."""

    def dropping(prompt, turns, reply_share):
        each = (tokens - prompt) // turns
        reply = max(1, int(each * reply_share))
        for turn in range(turns):  # a reply comes back without its reasoning, so the next context leaves it
            ids = np.concatenate([np.zeros(prompt + turn * (each - reply)), np.ones(reply)]).astype(np.int32)
            yield ids, ids > 0

    whole = np.arange(tokens, dtype=np.int32)
    return {
        "one long reply": [Sample.of((whole, whole >= 100))],
        "many short episodes": [
            Sample.of((whole[: tokens // 32] + n, whole[: tokens // 32] % 4 == 3)) for n in range(32)
        ],
        "50 turns": [Sample.of(*dropping(1000, 50, 0.2))],
        "50 turns after a long prompt": [Sample.of(*dropping(tokens * 3 // 8, 50, 0.15))],
    }


def rehearse(name):
    """The estimate and each episode shape's peak, in GiB."""
    recipe, sizes = load_recipe(name, ["tasks.path=builtin"]), MODELS[name]
    ranks = recipe.cluster.nodes * ranks_per_node(recipe, recipe.cluster.gpus_per_node)
    estimate, held = trainer_bytes(recipe, shape_of(sizes), ranks), _held_bytes(recipe, _model(recipe, sizes), ranks)
    hardware = Hardware(torch.device("meta"), torch.bfloat16, parallel=recipe.parallel, fp32_head=True)
    with _as_if_on_a_gpu(recipe):
        few = {"num_hidden_layers": _LAYERS} | (
            {"layer_types": sizes["layer_types"][:_LAYERS]} if "layer_types" in sizes else {}
        )
        model = _model(recipe, sizes | few).to(torch.bfloat16)  # as autocast would make the adapters
        enable_packing(text_backbone(model), recipe.parallel.sequence_parallel)
        critic = Critic(copy_sharing_frozen(text_backbone(model)), hardware, recipe.model).to("meta")
        actor, packer = Actor(model, hardware, 0.9, recipe.model.activations), packer_for(model, recipe, hardware)
        for parameter in (*actor.parameters(), *critic.parameters()):
            if parameter.requires_grad:  # `held` has the gradients
                parameter.register_post_accumulate_grad_hook(lambda parameter: setattr(parameter, "grad", None))
        peaks = {}
        for shape, samples in episode_shapes(max(packer.budget, packer.context)).items():
            pack, more = next(iter(packer(samples))), sizes["num_hidden_layers"] - _LAYERS
            passes = (
                _peak(module, text_backbone(model) if module is actor else critic.backbone, pack, more)
                for module in (actor, critic)
            )
            peaks[shape] = (held + max(passes)) / GIB
    return {
        "estimate": sum(estimate.values()) / GIB,
        "parts": {name: size / GIB for name, size in estimate.items()},
        "held": held / GIB,
        "peaks": peaks,
    }


def _model(recipe, sizes):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**sizes), dtype=torch.bfloat16).eval()
        if recipe.model.lora:
            add_adapter(model, recipe.model.lora, 0)
    return model


def _held_bytes(recipe, model, ranks):
    """An actor and a critic. A trained weight has an fp32 copy or is one, a gradient, and Adam's two moments."""
    models = [list(module.parameters()) for module in (model, text_backbone(model))]
    if recipe.parallel.strategy == "ddp":
        assert recipe.parallel.offload_idle
        return max(sum(p.numel() * (16 if p.requires_grad else 2) for p in each) for each in models)
    assert recipe.parallel.strategy == "zero3"
    shards = sum(18 * p.numel() for each in models for p in each) / ranks
    return shards + 2 * (len(models) * ZERO_BUCKET + ZERO_GATHERED + model.get_output_embeddings().weight.numel())


def _peak(module, backbone, pack, more_layers):
    with _Meter() as meter:
        before = []
        hooks = [layer.register_forward_pre_hook(lambda *_: before.append(meter.live)) for layer in backbone.layers]
        output = module(pack)
        (output[0] if isinstance(output, tuple) else output).sum().backward()
    for hook in hooks:
        hook.remove()
    return meter.peak + more_layers * (before[3] - before[2])


class _Meter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live = self.peak = 0
        self._known = weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.copy_.default and args[0].is_cpu and args[1].is_meta:
            return args[0]
        result = function(*args, **(kwargs or {}))
        self._known.update(_storages(args))  # weights, of which a view takes no memory
        for storage in _storages(result):
            if storage not in self._known:
                self._known.add(storage)
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        workspace = 0
        if "varlen_attn_backward" in str(function):  # the queries' gradient in fp32, and a key and value for each head
            query, key = args[1:3]
            workspace = 4 * query.numel() + 4 * len(key) * query[0].numel()
        self.peak = max(self.peak, self.live + workspace)
        return result

    def _free(self, size):
        self.live -= size


def _storages(values):
    return [value.untyped_storage() for value in tree_leaves(values) if torch.is_tensor(value) and value.is_meta]


class _DeltaRule(torch.autograd.Function):
    """What flash-linear-attention keeps, and what it needs for a moment: chiefly a state for every 64 tokens."""

    @staticmethod
    def forward(ctx, query, key, value, decay, beta, state):
        _, tokens, heads, size = key.shape
        ctx.states = -(-tokens // 64), heads, size, value.shape[-1]
        ctx.save_for_backward(
            query.clone(), key.clone(), value.contiguous(), decay, beta, state, key.new_empty(tokens, heads, 64)
        )
        _workspace = key.new_empty(ctx.states), key.new_empty(3, *value.shape)
        return value.new_empty(value.shape), decay.new_empty(1, *ctx.states[1:])

    @staticmethod
    def backward(ctx, of_output, _):
        _workspace = of_output.new_empty(2, *ctx.states), of_output.new_empty(6, *of_output.shape)
        return tuple(None if saved is None else torch.empty_like(saved) for saved in ctx.saved_tensors[:6])


@contextmanager
def _as_if_on_a_gpu(recipe):
    def delta_rule(query, key, value, g, beta, initial_state, output_final_state, **_):
        output, state = _DeltaRule.apply(query, key, value, g, beta, initial_state)
        return output, state if output_final_state else None

    size = recipe.parallel.sequence_parallel
    stand_ins = {
        "torch.Tensor.is_cuda": property(lambda tensor: tensor.is_meta),
        "torch.autocast": lambda *_, **__: nullcontext(),
        "torch.get_autocast_dtype": lambda _: torch.bfloat16,
        "torch.is_autocast_enabled": lambda _=None: False,
        "torch.get_device_module": lambda _: torch.cpu,
        "transformers.models.qwen3_5.modeling_qwen3_5.torch_chunk_gated_delta_rule": delta_rule,
        "termrise.training.ranks.Ranks.share": lambda _, costs, together: range(len(costs)),
        # The last rank of a group, whose stretch has the replies.
        "termrise.training.models.packing.sequence_group": lambda _: SequenceGroup(size, size - 1),
    }
    if recipe.parallel.strategy != "ddp":
        import deepspeed  # noqa: F401  (before torch is patched)

        exchange = SimpleNamespace(get_world_size=lambda _: size, all_to_all_single=lambda *_, **__: None)
        stand_ins["deepspeed.sequence.layer.dist"] = exchange
    with ExitStack() as stack:
        for target, stand_in in stand_ins.items():
            stack.enter_context(patch(target, stand_in))
        yield


if __name__ == "__main__":
    for name in MODELS:
        result = rehearse(name)
        ratio = result["estimate"] / max(result["peaks"].values())
        print(json.dumps({"recipe": name, "ratio": ratio, **result}), flush=True)
