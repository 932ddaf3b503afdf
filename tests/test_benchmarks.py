"""The benchmarks measure what they say. Their figures are not tested."""

import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import benchmarks
from benchmarks import generations, lineages, utilisation
from benchmarks.gpu_check.parts import Check
from benchmarks.steps import packed_step, padded_step
from benchmarks.workload import Workload, save_random
from termrise.envs.tasks.read import read_tasks

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 99}


def test_every_benchmark_finds_what_it_imports():
    names = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    assert len([importlib.import_module(name) for name in names if not name.endswith("__main__")]) > 20


def test_generations_are_compared_lineage_by_lineage(cli, tmp_path):
    cli("tasks", "generate", "-n", 2, "--out", tmp_path / "roots")
    cli("tasks", "evolve", tmp_path / "roots", "--out", tmp_path / "children")
    tasks = read_tasks(list(tmp_path.iterdir()))[0]
    passes = {(tasks[0].lineage, 0), *((task.lineage, 1) for task in tasks)}
    rates = {task.name: float((task.lineage, task.generation) in passes) for task in tasks}
    roots, children = generations.by_generation(tasks, rates)
    assert (roots["pass_rate"], children["pass_rate"], children["vs_parent"].gain) == (0.5, 1, 0.5)
    without_a_child = [task for task in tasks if not task.generation or task.lineage == tasks[0].lineage]
    assert list(generations.by_generation(without_a_child, rates))[1]["vs_parent"].gain == 0


def test_both_steps_do_the_same_work(cpu, tmp_path, monkeypatch):
    def record(parameters, _):
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in parameters]))
        return torch.tensor(1.0)

    folder, gradients = save_random(tmp_path, **SIZES), []
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", record)
    conversations = [[[1, 2, 3], [4, 5], [6], [7]], [[1, 2], [8, 9, 10]]]
    packed_step(folder, cpu, 64)(conversations)
    padded_step(folder, cpu, 2)(conversations)
    assert torch.cosine_similarity(*gradients, dim=0) == pytest.approx(1, abs=1e-4)


def test_utilisation_counts_the_models_arithmetic(cpu, monkeypatch, tmp_path):
    monkeypatch.setattr(Workload, "seconds", lambda *_, **__: [1e-12])
    layers, head, attention = 2 * (4 * 32 * 32 + 3 * 32 * 64), 99 * 32 / 2, 2 * 32 * 16
    flops, _ = utilisation.update_tflops(Workload(cpu, True, None, None), save_random(tmp_path, **SIZES), 16, 1)
    assert flops == pytest.approx(16 * 6 * (layers + head + attention))


def test_the_gpu_check_runs_small_on_a_cpu_and_notices_a_fault(cpu, tmp_path, monkeypatch):
    check = Check(cpu, tmp_path, None)
    names = ["model", "packing", "sampler", "memory", "speed", "rpr"]
    assert {name: getattr(check, name)()["ok"] for name in names} == dict.fromkeys(names, True)
    assert not Check(cpu, tmp_path, 1e9).speed()["ok"]
    monkeypatch.setattr("termrise.training.models.attention.causal_lower_right", lambda *_: None)
    assert not check.packing()["ok"]


def test_each_part_of_the_gpu_check_reports_alone():
    command = [sys.executable, "-m", "benchmarks.gpu_check", "speed", "--patience", "0.0001"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    results = [(row["part"], "--patience" in row["error"]) for row in map(json.loads, done.stdout.splitlines())]
    assert (done.returncode, results) == (1, [("model", True), ("speed", True)])


def test_lineages_reach_generation_15_through_a_kill_and_no_reply_is_paid_twice():
    result = lineages.measure(2)
    assert (result["children"], result["exit_statuses"], result["requests_paid_twice"]) == (30, [-9, 0], 0)
