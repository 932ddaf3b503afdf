import json
import re
from pathlib import Path

import pytest
import torch

from scripted import episode
from termrise.configs.loader import load_recipe
from termrise.launch.sizing.memory import layer_activations
from termrise.launch.sizing.report import describe_memory
from termrise.launch.sizing.shape import read_shape
from termrise.training.models.actor import load_model
from termrise.training.models.architecture import text_backbone
from termrise.training.models.packing import Packer
from tiny_models import actor_from, save_tiny

QWEN3 = {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
SIZES = {
    "lora-1gpu": QWEN3
    | {"hidden_size": 2560, "intermediate_size": 9728, "vocab_size": 151936, "tie_word_embeddings": True},
    "full-8gpu": QWEN3 | {"hidden_size": 4096, "intermediate_size": 12288, "vocab_size": 151936},
    "terminal-rsi": {
        "text_config": {
            **{"num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 17408, "vocab_size": 248320},
            **{"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256},
            **{"linear_num_key_heads": 16, "linear_num_value_heads": 48},
            **{"linear_key_head_dim": 128, "linear_value_head_dim": 128},
            "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 16,
        }
    },
}


def described(name, folder, *keys):
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen3", **SIZES[name]}))
    return "\n".join(describe_memory(load_recipe(name, [f"model.name={folder}", *keys])))


@pytest.mark.parametrize("kind", ["llama", "qwen3", "qwen3_moe", "qwen3_5"])
def test_the_count_from_the_config_is_the_models(kind, tmp_path):
    named = load_model(save_tiny(kind, tmp_path), torch.float32).named_parameters()
    real = sum(parameter.numel() for name, parameter in named if "visual" not in name)
    assert read_shape(str(tmp_path)).parameters == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize("kind", ["llama", "qwen3"])
def test_the_estimate_of_activations_is_near_what_autograd_keeps(kind, cpu, tmp_path):
    model, kept = actor_from(save_tiny(kind, tmp_path), cpu), {}
    (segment,) = episode([1] * 500, [2]).segments
    (pack,) = Packer(0, cpu.device)([(segment.ids, segment.generated)])

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        hidden = pack.hidden_before_generated(text_backbone(model))
    assert hidden.requires_grad
    weights = {parameter.data_ptr() for parameter in model.parameters()}
    real = sum(size for pointer, size in kept.items() if pointer not in weights)
    assert 2 * 500 * layer_activations(read_shape(str(tmp_path)), 4) == pytest.approx(real, rel=0.35)


@pytest.mark.parametrize(("name", "billions"), [("lora-1gpu", "4.0"), ("full-8gpu", "8.1"), ("terminal-rsi", "26.")])
def test_each_shipped_recipe_fits_the_gpus_that_it_names(name, billions, tmp_path):
    text = described(name, tmp_path)
    assert f"for {billions}" in text
    assert "  fits in " in text


@pytest.mark.parametrize(
    "keys",
    [
        ["model.activations=keep", "parallel.strategy=ddp", "parallel.mlp_tiles=1"],
        ["cluster.gpu_memory_gib=40"],
        ["cluster.gpu_memory_gib=24", "cluster.gpus_per_node=3"],
    ],
)
def test_what_it_says_to_change_makes_it_fit(keys, tmp_path):
    advice = re.search(r"CANNOT FIT in \d+ GiB: set (.*) to need", described("full-8gpu", tmp_path, *keys))
    assert "CANNOT FIT in" not in described("full-8gpu", tmp_path, *keys, *advice[1].split())


def test_a_server_that_cannot_fit_is_named(tmp_path):
    assert "raise vllm.tensor_parallel" in described(
        "terminal-rsi", tmp_path, "vllm.tensor_parallel=1", "vllm.memory_share=0.4"
    )


def test_a_server_must_fit_beside_the_weights_that_zero3_leaves_on_its_gpu(tmp_path):
    shared = ["vllm.share_gpus=true", "stages=[{kind: rpr, critic: {cold_start: true}}]", "cluster.gpus_per_node=2"]
    assert "lower vllm.memory_share to 0.7" in described("full-8gpu", tmp_path, *shared, "parallel.offload=optimizer")
    assert "CANNOT" not in described("full-8gpu", tmp_path, *shared, "parallel.offload=all")


def test_a_dry_run_prints_the_estimate_or_says_why_not(cli, tmp_path):
    described("full-8gpu", tmp_path)
    result = cli("train", "full-8gpu", f"model.name={tmp_path}", "tasks.path=builtin", "--dry-run")
    assert (result.returncode, "#   each training GPU, of 6: " in result.stdout) == (0, True)
    Path(tmp_path, "config.json").write_text('{"n_layer": 2}')
    result = cli("train", "full-8gpu", f"model.name={tmp_path}", "tasks.path=builtin", "--dry-run")
    assert (result.returncode, "# Memory: no estimate" in result.stdout) == (0, True)
