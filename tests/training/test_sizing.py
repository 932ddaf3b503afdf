import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import termrise
from benchmarks.rehearsal import MODELS, rehearse
from scripted import episode
from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.configs.schema import Recipe
from termrise.launch.sizing.fit import check_fit, described_machine
from termrise.launch.sizing.memory import layer_activations
from termrise.launch.sizing.shape import read_shape
from termrise.training.algorithms.batch import sample_of
from termrise.training.models.actor import load_model
from termrise.training.models.architecture import text_backbone
from termrise.training.models.packing import Packer, packer_for
from tiny_models import FAMILIES, actor_from, save_tiny


def checked(name, folder, *keys, **machine):
    (folder / "config.json").write_text(json.dumps(MODELS[name]))
    recipe = load_recipe(name, [f"model.name={folder}", *keys])
    return check_fit(recipe, replace(described_machine(recipe), **machine))


def described(*arguments, **machine):
    fit = checked(*arguments, **machine)
    return "\n".join(fit.lines + fit.faults)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "qwen3_moe", "qwen3_5"])
def test_the_count_from_the_config_is_the_models(kind, tmp_path):
    named = load_model(save_tiny(kind, tmp_path), torch.float32).named_parameters()
    real = sum(parameter.numel() for name, parameter in named if "visual" not in name)
    assert read_shape(str(tmp_path)).parameters == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize("kind", ["llama", "qwen3"])
def test_the_estimate_of_activations_is_near_what_autograd_keeps(kind, cpu, tmp_path):
    model, kept = actor_from(save_tiny(kind, tmp_path), cpu), {}
    (pack,) = Packer(0, cpu.device)([sample_of(episode([1] * 500, [2]))])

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
    "name", ["lora-1gpu", *(pytest.param(n, marks=pytest.mark.integration) for n in list(MODELS)[1:])]
)
def test_the_estimate_is_a_little_above_the_rehearsed_peak(name):
    result = rehearse(name)
    assert 1 <= result["estimate"] / max(result["peaks"].values()) <= 1.25, result
    assert result["estimate"] - result["parts"]["runtime"] >= max(result["peaks"].values()), result


@pytest.mark.parametrize(
    ("where", "keys", "machine"),
    [
        ("GPU", ["model.activations=keep", "parallel.strategy=ddp", "parallel.mlp_tiles=1"], {}),
        ("GPU", ["cluster.gpu_memory_gib=40"], {}),
        ("GPU", ["cluster.gpu_memory_gib=24", "cluster.gpus_per_node=3"], {}),
        ("host", ["cluster.host_memory_gib=32"], {}),
        ("host", ["model.device=cpu"], {"host_gib": 32, "disk_gib": None}),
        ("disk", [], {"disk_gib": 500}),
    ],
)
def test_what_it_says_to_change_makes_it_fit(where, keys, machine, tmp_path):
    advice = re.search(
        rf"cannot fit in .*{where}.* GiB: set (.*) to need", described("full-8gpu", tmp_path, *keys, **machine)
    )
    assert not re.search(
        f"cannot fit in .*{where}", described("full-8gpu", tmp_path, *keys, *advice[1].split(), **machine)
    )


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_dry_run_states_the_cost_of_a_model_that_cannot_share_prefixes(kind, cpu, tmp_path):
    recipe = Recipe(model={"name": save_tiny(kind, tmp_path), "device": "cpu"}, rollout={"max_turns": 99})
    packs = packer_for(actor_from(tmp_path, cpu), recipe, cpu).budget
    assert ("about 50 times its tokens" in check_fit(recipe, described_machine(recipe)).lines[-1]) == (not packs)


def test_a_run_that_cannot_fit_is_refused_before_any_work(easy_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("termrise.launch.sizing.fit._host_gib", lambda: 1e-6)
    with pytest.raises(UserError, match=r"cannot fit in host memory.*\n.*cluster.check_fit=false"):
        termrise.train(easy_recipe)
    assert not list(tmp_path.glob("run/stages/*"))


def test_a_server_that_cannot_fit_is_named(tmp_path):
    assert "raise vllm.tensor_parallel" in described(
        "terminal-rsi", tmp_path, "vllm.tensor_parallel=1", "vllm.memory_share=0.4"
    )


def test_a_server_must_fit_beside_the_weights_that_zero3_leaves_on_its_gpu(tmp_path):
    shared = ["vllm.share_gpus=true", "stages=[{kind: rpr, critic: {cold_start: true}}]", "cluster.gpus_per_node=2"]
    assert "lower vllm.memory_share to 0.7" in described("full-8gpu", tmp_path, *shared, "parallel.offload=optimizer")
    assert "cannot" not in described("full-8gpu", tmp_path, *shared, "parallel.offload=all")


def test_a_dry_run_prints_the_estimate_or_says_why_not(cli, tmp_path):
    described("full-8gpu", tmp_path)
    result = cli("train", "full-8gpu", f"model.name={tmp_path}", "tasks.path=builtin", "--dry-run")
    assert (result.returncode, "#   each training GPU, of 6: " in result.stdout) == (0, True)
    result = cli(
        "train", "full-8gpu", f"model.name={tmp_path}", "tasks.path=builtin", "cluster.gpu_memory_gib=40", "--dry-run"
    )
    assert (result.returncode, "cannot fit in each GPU's memory" in " ".join(result.stderr.split())) == (2, True)
    Path(tmp_path, "config.json").write_text('{"n_layer": 2}')
    result = cli("train", "full-8gpu", f"model.name={tmp_path}", "tasks.path=builtin", "--dry-run")
    assert (result.returncode, "# Memory: no estimate" in result.stdout) == (0, True)
