import json
import os
import socket
import sys
from dataclasses import replace

import pytest
import typer

from scripted import chat_server
from termrise.configs.loader import load_recipe
from termrise.launch.cli.doctor import doctor
from termrise.launch.doctor import machine, services
from termrise.launch.sizing.disk import Sizes, estimate_sizes
from termrise.launch.sizing.projection import Pilot, peak_bytes, project
from termrise.launch.sizing.shape import read_shape
from termrise.training.runner.checks import check_recipe

SECRET = "a-secret-0123456789"


@pytest.fixture
def examine(capsys, monkeypatch):
    """The exit status, each check by name, and any projection."""
    monkeypatch.setenv("PATH", os.environ["PATH"])  # a pilot adds to it

    def run(source, *keys, pilot=None):
        capsys.readouterr()
        status = 0
        try:
            doctor(source, list(keys), pilot, True)
        except typer.Exit as end:
            status = end.exit_code
        said = capsys.readouterr()
        assert SECRET not in said.out + said.err
        return status, {row.get("check", "projection"): row for row in map(json.loads, said.out.splitlines())}

    return run


@pytest.fixture
def closed_url():
    """A port that is ours, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def failed(checks):
    assert all(row["fix"] for row in checks.values() if row["status"] in ("failed", "warning"))
    return {name for name, row in checks.items() if row["status"] == "failed"}


def test_only_what_is_needed_can_fail(cli, examine):
    result = cli("doctor", "model.device=cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "docker     not needed  no Docker engine" in result.stdout
    status, checks = examine("sandbox.kind=docker")
    assert (status, failed(checks)) == (3, {"sandbox", "docker"})


def test_one_fault_hides_no_other(examine, easy_recipe, tmp_path, closed_url):
    keys = [f"model.name={tmp_path}/absent", f"run.dir={tmp_path}", "rollout.sampler=vllm", f"vllm.urls={closed_url}"]
    status, checks = examine(easy_recipe, *keys, f"tasks.path={tmp_path}/nowhere", pilot=1)
    assert (status, failed(checks)) == (2, {"model", "disk", "vllm", "tasks"})
    assert checks["sandbox"]["status"] != "failed" and "pilot" not in checks
    status, checks = examine(easy_recipe, f"endpoint.url=http://me:{SECRET}@127.0.0.1/", "run.sed=1")
    assert (status, failed(checks)) == (2, {"recipe"})
    assert "run.sed" in checks["recipe"]["detail"] and checks["disk"]["status"] != "failed"


def test_tasks_that_would_be_skipped_warn_and_none_left_fails(examine, easy_recipe, make_task, monkeypatch):
    make_task({"environment/Dockerfile": "FROM debian\nRUN true\n"}, name="built")
    for module in ("launch.doctor.tasks", "training.data.preview"):
        monkeypatch.setattr(f"termrise.{module}.can_build_images", lambda _: False)
    make_task({"task.toml": "["}, name="broken", read=False)
    for name in "abcd":
        make_task({"tests/test.sh": "echo 1 > /logs/verifier/reward.txt\n", "instruction.md": name}, name=name)
    status, checks = examine(easy_recipe)
    assert (status, failed(checks)) == (1, {"gate"})
    assert "doing nothing passes" in checks["gate"]["detail"]
    assert "4 in bubblewrap; 2 would be skipped" in checks["tasks"]["detail"]
    assert checks["docker"]["status"] == "warning" and "1 tasks" in checks["docker"]["detail"]


def test_a_gpu_recipe_fails_without_a_gpu_and_without_tasks(examine, tiny_folder, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    keys = [f"model.name={tiny_folder}", "rollout.sampler=in-process", "parallel={strategy: ddp}"]
    for device in ("cuda", "auto"):
        status, checks = examine("full-8gpu", *keys, f"model.device={device}")
        assert (status, failed(checks) - {"model"}) == (2, {"gpus", "tasks"})
        assert "tasks.path=FOLDER" in checks["tasks"]["fix"]


def test_services_are_asked_and_no_secret_is_shown(examine, monkeypatch, closed_url):
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    monkeypatch.setenv("WANDB_MODE", "online")
    with chat_server(lambda _: (401, SECRET), whole=True, models=("one", SECRET)) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        status, checks = examine(f"endpoint.url={url}", "endpoint.model=one", f"author.url={url}")
    assert (status, failed(checks), checks["endpoint"]["status"]) == (2, {"author"}, "ok")
    assert "***" in checks["author"]["fix"] and "HTTP 401" in checks["wandb"]["detail"]
    monkeypatch.setenv("WANDB_BASE_URL", closed_url.replace("//", f"//me:{SECRET}@"))
    status, checks = examine(None)
    assert (status, checks["wandb"]["status"]) == (0, "warning")


def test_a_python_without_vllm_is_found_out(tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    python.chmod(0o755)
    finding = services.vllm(load_recipe("smoke", ["rollout.sampler=vllm", f"vllm.python={python}"]), None)
    assert finding.status == "failed" and "No module named 'vllm'" in finding.detail


def test_models_that_cannot_fit_the_disk_fail(easy_recipe):
    recipe = load_recipe(easy_recipe)
    shape = read_shape(recipe.model.name)
    assert machine.disk(recipe, shape, True).status != "failed"
    assert machine.disk(recipe, replace(shape, layer_parameters=10**18), True).status == "failed"


def test_a_pilot_writes_nothing_and_foresees_the_run(examine, easy_recipe, tmp_path, train):
    before, keys = set(tmp_path.rglob("*")), ["stages.0.discovery.scaffolds=plain"]
    status, checks = examine(easy_recipe, *keys, pilot=3)
    assert (status, set(tmp_path.rglob("*"))) == (0, before), checks
    pilot, stages = checks["projection"]["pilot"], checks["projection"]["stages"]
    assert pilot["passes"] == 3 and min(pilot[key] for key in ("episode_s", "actor_s", "critic_s")) > 0
    train(easy_recipe, *keys)
    for stage in stages[1:]:
        folder = tmp_path / "run/stages" / stage["stage"]
        files = [file for name in ("episodes", "eval") for file in folder.glob(f"{name}.jsonl")]
        assert stage["episodes"] == sum(len(file.read_text().splitlines()) for file in files)
        saved = sum(file.stat().st_size for name in ("actor", "critic") for file in folder.glob(f"{name}/*"))
        assert stage["model_bytes"] == pytest.approx(saved, rel=0.2)
    recipe = load_recipe(easy_recipe)
    estimate = estimate_sizes(recipe, read_shape(recipe.model.name))
    for key in ("actor_trained", "critic_trained", "critic_bytes"):
        assert getattr(estimate, key) == pytest.approx(pilot["sizes"][key], rel=0.01)


def test_a_projection_adds_up(easy_recipe):
    recipe = load_recipe(easy_recipe, ["stages.1.critic.calibration_steps=1"])
    times = {"start_s": 7, "gate_s": 1, "episode_s": 10, "actor_s": 4, "critic_s": 2, "load_s": 5, "sync_s": 3}
    pilot = Pilot(3, 0, 0, 2.0, "cpu", **times, save_s=6, episode_bytes=1, sizes=Sizes(100, 50, 20, 10))
    start, base, rsr, rpr = rows = project(recipe, check_recipe(recipe), pilot)
    assert [round(row.hours * 3600) for row in (start, base)] == [7 + 4, 10]
    # Three steps of three episodes, of which the last trains the actor; then the save and the evaluation.
    assert rpr.hours * 3600 == pytest.approx(5 + 9 * (10 + 2) + 3 * 4 + 3 + 6 * 1.5 + 10)
    assert (rpr.model_bytes, rpr.checkpoint_bytes) == (150, 3 * 12 * 30)
    assert peak_bytes(rows) == 1 + 100 + rsr.episode_bytes + 150 + 10 + 1080
