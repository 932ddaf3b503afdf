"""`termrise train` under real signals, and with its ranks and services killed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from benchmarks import kills
from engine import BASE, docker_engine
from scripted import VLLM_PYTHON, read_lines

LONG = ["stages.1.steps=12", "checkpoints.every_s=0"]


def start(*arguments, **options):
    command = [sys.executable, "-m", "termrise.launch", "train", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options)


def await_file(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def await_ppo(process, run):
    await_file(process, run, "stages/rpr-1/journal/*.3.*")


def ending(process):
    said = process.communicate(timeout=600)[1]
    assert "Traceback" not in said, said
    return process.returncode, said


@pytest.mark.slow
def test_sigkill_at_random_moments_changes_nothing(easy_recipe, tmp_path):
    result = kills.run(tmp_path / "kills", [easy_recipe, "stages.1.steps=6"], 3, seed=5)
    assert len(result.pop("kills")) >= 2
    assert result.pop("files_compared") > 20
    assert result == {"files_that_differ": [], "steps_in_order": True, "processes_left": 0, "sandbox_folders_left": []}


def test_ctrl_c_saves_reports_and_exits(easy_recipe, tmp_path):
    process = start(easy_recipe, "stages.1.steps=500")
    await_ppo(process, tmp_path / "run")
    os.killpg(process.pid, signal.SIGINT)
    status, said = ending(process)
    assert (status, "stopped by SIGINT" in said) == (130, True)
    (saved,) = (tmp_path / "run").glob("stages/rpr-1/checkpoints/*/checkpoint.json")
    assert json.loads(saved.read_text())["next_row"] == len(read_lines(tmp_path / "run/metrics.jsonl"))
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.parametrize(("status", "requeued"), [(143, True), (0, False), (3, False)])
def test_the_slurm_template_requeues_only_a_run_that_saved_on_sigterm(tmp_path, status, requeued):
    for name, script in {"srun": f"exit {status}", "scontrol": f'echo "$@" >> {tmp_path}/asked; echo node1'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {f"SLURM_{name}": "7" for name in ("JOB_ID", "JOB_NODELIST", "JOB_NUM_NODES", "CPUS_ON_NODE")}
    template = Path(__file__).parents[2] / "launch/slurm.sbatch"
    result = subprocess.run(["bash", template, "smoke"], env=job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (result.returncode, "requeue 7" in (tmp_path / "asked").read_text()) == (status, requeued)


@pytest.mark.integration
@pytest.mark.slow
def test_sigterm_during_the_gate_ends_the_run_quietly(tmp_path, tiny_folder):
    keys = [f"model={{name: {tiny_folder}}}", f"run.dir={tmp_path}/run", f"sandbox.store={tmp_path}/store"]
    process = start("quickstart", *keys)
    while not any(child.name() == "bwrap" for child in psutil.Process(process.pid).children()) or not any(
        tmp_path.glob("run/tasks/unseen_family/*")
    ):
        time.sleep(0.05)
    process.terminate()
    assert ending(process)[0] == 143
    assert not (tmp_path / "run/gate.json").exists()


@pytest.mark.integration
@pytest.mark.slow
def test_two_ranks_survive_a_killed_rank_and_sigterm_and_a_branch_has_one(cli, train, easy_recipe, tmp_path):
    run, keys = tmp_path / "run", [*LONG, "parallel.ranks=2"]
    assert cli("train", easy_recipe, *keys, f"run.dir={run}-unbroken").returncode == 0
    await_ppo(process := start(easy_recipe, *keys), run)
    next(rank for rank in psutil.Process(process.pid).children() if rank.environ().get("RANK") == "1").kill()
    status, said = ending(process)
    assert (status, "rank 1 was killed" in said) == (3, True), said
    steps = sum(row["stage"] == "rpr-1" for row in read_lines(run / "metrics.jsonl"))
    newest = max(run.glob("stages/rpr-1/checkpoints/step-*")).name
    assert int(newest[5:]) >= steps - 1

    await_file(process := start(easy_recipe, *keys, "checkpoints.every_s=999"), run, "stages/rpr-1/journal/*.8.*")
    process.terminate()
    status, said = ending(process)
    assert (status, f"goes on from its checkpoint {newest}" in said) == (143, True), said
    assert int(max(run.glob("stages/rpr-1/checkpoints/step-*")).name[5:]) >= 8
    assert cli("train", easy_recipe, *keys).returncode == 0
    assert kills.contents(run) == kills.contents(Path(f"{run}-unbroken"))

    stage = "stages=[{kind: rpr, steps: 1, tasks_per_step: 2, critic: {calibration_steps: 0}}]"
    assert train(easy_recipe, stage, f"run.branch_from={run}", f"run.dir={run}-branch")[-1]["name"] == "rpr-2"


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.parametrize("lora", ["null", "{rank: 3}"])
def test_a_checkpoint_of_any_strategy_goes_on_under_any_other(train, easy_recipe, tmp_path, lora):
    run, keys = tmp_path / "run", ["stages.1.steps=15", "stages.0.sft.epochs=12", f"model.lora={lora}"]
    train(easy_recipe, *keys, f"run.dir={run}-unbroken")
    legs = [("zero3", "rsr-1", 3), ("zero2", "rpr-1", 3), ("zero3", "rpr-1", 8)]
    for strategy, stage, step in legs if lora == "null" else [("zero2", "rsr-1", 3), ("zero3", "rpr-1", 3)]:
        process = start(
            easy_recipe, *keys, "checkpoints.every_s=0", "parallel.ranks=2", f"parallel.strategy={strategy}"
        )
        await_file(process, run, f"stages/{stage}/checkpoints/step-{step:08}")
        process.terminate()
        status, said = ending(process)
        assert (status, "damaged" in said) == (143, False), said
    train(easy_recipe, *keys)
    name = "model" if lora == "null" else "adapter_model"
    for file in ("actor/model", f"critic/{name}", "critic/head"):
        weights = (load_file(f"{folder}/stages/rpr-1/{file}.safetensors") for folder in (run, f"{run}-unbroken"))
        torch.testing.assert_close(*weights, atol=5e-5, rtol=0)


@pytest.mark.integration
@pytest.mark.slow
def test_a_killed_docker_engine_stops_the_run_and_costs_no_finished_step(cli, easy_recipe, tmp_path):
    def keys(host):
        docker = ["sandbox.kind=docker", f"sandbox.docker.hosts={host}", f"sandbox.images={json.dumps({'*': BASE})}"]
        return [easy_recipe, "stages.1.steps=5", "checkpoints.every_s=0", *docker]

    with docker_engine() as (host, engine):
        await_ppo(process := start(*keys(host)), tmp_path / "run")
        engine.kill()
        status, said = ending(process)
        folder = Path(host.removeprefix("unix://")).parent
        for orphan in psutil.process_iter(["cmdline"]):  # its containerd, and each container's shim
            if any(word.startswith(f"{folder}/") for word in orphan.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):
                    for each in (*orphan.children(recursive=True), orphan):
                        each.kill()
    assert (status, "Start Docker again" in said) == (3, True), said
    before = read_lines(tmp_path / "run/metrics.jsonl")
    with docker_engine() as (host, _):
        assert cli("train", *keys(host)).returncode == 0
    after = read_lines(tmp_path / "run/metrics.jsonl")
    assert after[: len(before)] == before
    assert {(row["errors"], row["pass_rate"]) for row in after if "errors" in row} == {(0, 1)}


@pytest.mark.integration
@pytest.mark.slow
def test_a_killed_vllm_server_costs_no_finished_step(cli, easy_recipe, tmp_path):
    keys = [
        easy_recipe,
        *LONG,
        "rollout.sampler=vllm",
        f"vllm.python={VLLM_PYTHON}",
        "vllm.restarts=0",
        "vllm.retries=1",
        "model.freeze_embeddings=true",
    ]
    await_ppo(process := start(*keys), tmp_path / "run")
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "vllm" in " ".join(child.cmdline()).lower():
                child.kill()
    status, said = ending(process)
    assert status == 3, said
    before = read_lines(tmp_path / "run/metrics.jsonl")
    result = cli("train", *keys)
    assert (result.returncode, "goes on from its checkpoint" in result.stderr) == (0, True), result.stderr
    after = read_lines(tmp_path / "run/metrics.jsonl")
    assert after[: len(before)] == before
    assert max(row["logprob_gap"] for row in after if row["phase"] == "ppo") < 1e-2
