"""`termrise train` on several ranks, with a tiny model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from scripted import read_lines
from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.training.ranks import free_port
from termrise.training.samplers.requirements import ranks_per_node


def outcome(run):
    episodes = [
        row["turns"] for name in ("rsr-1", "rpr-1") for row in read_lines(run / f"stages/{name}/episodes.jsonl")
    ]
    steps = [(row["step"], row["phase"], row.get("episodes")) for row in read_lines(run / "metrics.jsonl")]
    return episodes, steps, load_file(run / "stages/rpr-1/actor/model.safetensors")


def assert_like_one_process(run, train, recipe):
    train(recipe, f"run.dir={run}-alone")
    (*ours, weights), (*expected, expected_weights) = outcome(run), outcome(Path(f"{run}-alone"))
    assert ours == expected
    torch.testing.assert_close(weights, expected_weights, atol=5e-5, rtol=0)


def test_the_command_alone_starts_its_ranks_and_they_train_like_one(cli, train, easy_recipe, tmp_path):
    result = cli("train", easy_recipe, "parallel.ranks=2")
    assert result.returncode == 0, result.stderr
    assert "2 ranks with ddp" in result.stderr
    assert (result.stderr.count("tasks admitted"), result.stdout.count("paired gain")) == (1, 1)
    assert_like_one_process(tmp_path / "run", train, easy_recipe)


@pytest.mark.slow
def test_two_nodes_that_run_the_same_command_train_like_one(train, easy_recipe, tmp_path):
    command = [sys.executable, "-m", "termrise.launch", "train", easy_recipe, "--nodes=2"]
    meeting = f"--meet-at=127.0.0.1:{free_port()}"
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    nodes = [subprocess.Popen([*command, meeting], stderr=subprocess.PIPE, text=True, env=env) for _ in range(2)]
    said = "".join(node.communicate(timeout=600)[1] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0], said
    assert "2 ranks with ddp" in said
    assert_like_one_process(tmp_path / "run", train, easy_recipe)


def test_when_one_rank_fails_all_stop_with_its_cause(cli, easy_recipe):
    result = cli("train", easy_recipe, "parallel.ranks=2", "stages.1.reward=scripted:exhausts_rank_1")
    assert result.returncode == 3
    assert "error: out of memory; lower model.micro_batch_tokens" in result.stderr
    assert "set model.activations=recompute" in result.stderr


@pytest.mark.integration
@pytest.mark.slow
def test_a_run_goes_on_with_another_strategy_and_number_of_ranks(cli, launch, easy_recipe, tmp_path):
    later = json.loads(Path(easy_recipe).read_text())
    later["stages"].append(
        later["stages"][1] | {"critic": {"calibration_steps": 0}, "kl_coef": 0.1, "max_staleness": 1}
    )
    (tmp_path / "later.json").write_text(json.dumps(later))
    assert cli("train", easy_recipe, "parallel.strategy=zero2").returncode == 0
    result = launch("deepspeed", "-m", "termrise.launch", "train", tmp_path / "later.json", "parallel.strategy=zero3")
    assert result.returncode == 0, result.stderr[-6000:]
    first = next(row for row in read_lines(tmp_path / "run/metrics.jsonl") if row["stage"] == "rpr-2")
    assert first["kl"] == pytest.approx(0, abs=1e-6)
    assert first["logprob_gap"] < 1e-3


@pytest.mark.integration
@pytest.mark.slow
def test_under_zero3_rsr_without_a_success_saves_the_whole_model_unchanged(cli, easy_recipe, tmp_path):
    keys = ["parallel.ranks=2", "parallel.strategy=zero3", "rollout.protocol=bash", "stages=[{kind: rsr}]"]
    result = cli("train", easy_recipe, *keys, "stages.0.discovery.attempts=3")
    assert (result.returncode, "found no success" in result.stderr) == (0, True), result.stderr
    weights = (load_file(tmp_path / path / "model.safetensors") for path in ("llama", "run/stages/rsr-1/actor"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("keys", "gpus", "launched", "expected"),
    [
        ([], 8, 0, 6),
        (["vllm.tensor_parallel=2"], 8, 0, 4),
        (["rollout.sampler=in-process"], 8, 0, 8),
        (["vllm.urls=http://127.0.0.1:8000"], 8, 0, 8),
        (["parallel.ranks=3"], 8, 0, 3),
        (["parallel.ranks=3"], 8, 5, 5),
        ([], 0, 0, 1),
        ([], 8, 8, "a node has 6 GPUs for training, not 8"),
        ([], 2, 0, "the servers take 2 of a node's 2 GPUs"),
    ],
)
def test_the_recipe_divides_a_nodes_gpus(keys, gpus, launched, expected):
    recipe = load_recipe("full-8gpu", keys)
    if isinstance(expected, int):
        assert ranks_per_node(recipe, gpus, launched) == expected
    else:
        with pytest.raises(UserError, match=expected):
            ranks_per_node(recipe, gpus, launched)


@pytest.mark.integration
@pytest.mark.slow
def test_two_ranks_evolve_and_rig_their_pools_alike(launch, easy_recipe, tmp_path):
    rpr = "{kind: rpr, advantage: grpo, steps: 1, tasks_per_step: 2, rollouts_per_task: 2}"
    keys = [
        "tasks={builtin: {train: 2, test: 1, unseen_phrasing: 0, unseen_family: 0}}",
        "rig={rollouts: 2, rounds: 1}",
    ]
    keys += [f"stages=[{{kind: evolve}}, {rpr}, {{kind: rig}}]", "pool={scheduler: lineage, evolve_ahead: true}"]
    result = launch("torchrun", "-m", "termrise.launch", "train", easy_recipe, *keys)
    assert result.returncode == 0, result.stderr[-6000:]
    rows = {row["phase"]: row for row in read_lines(tmp_path / "run/metrics.jsonl")}
    assert (rows["evolve"]["children"], rows["ppo"]["pool/tasks"], rows["rig"]["rollouts_reused"]) == (2, 4, 4)
