import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from boxes import Box
from engine import docker_engine, harbor_variables
from scripted import MODEL

os.environ["WANDB_MODE"] = "offline"
# So that wandb asks nothing of its own servers, or of a cloud's metadata service.
os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:1"}
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
)  # commands under test name parts of `scripted`
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unskipped((yield), collector.config)


def _unskipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"it was skipped, which --no-skips forbids: {report.longrepr}"
    return report


def pytest_generate_tests(metafunc):
    """A test that takes `box` runs in each sandbox, or in those that `boxes` names. Harbor gets the `basic` ones.

    CI has time only for the `basic` ones on an image, and for none through Harbor.
    """
    if "box" not in metafunc.fixturenames:
        return
    chosen = metafunc.definition.get_closest_marker("boxes")
    names = list(chosen.args if chosen else ("host", "overlay", "docker"))
    names += ["harbor"] if (basic := metafunc.definition.get_closest_marker("basic")) else []
    needs_harbor = pytest.mark.skipif(not find_spec("harbor"), reason="it runs in Harbor's Python")
    marks = {"host": (), "harbor": (pytest.mark.integration, pytest.mark.harbor, pytest.mark.slow, needs_harbor)}
    on_image = (pytest.mark.integration, *(() if basic else (pytest.mark.slow,)))
    boxes = [pytest.param(name, marks=marks.get(name, on_image)) for name in names]
    metafunc.parametrize("box", boxes, indirect=True)


@pytest.fixture(scope="session", autouse=True)
def _own_store(tmp_path_factory):
    os.environ["TERMRISE_STORE"] = str(tmp_path_factory.mktemp("store"))
    os.environ["DOCKER_HOST"] = f"unix://{tmp_path_factory.getbasetemp()}/no-engine.sock"


@pytest.fixture(scope="session")
def engine():
    with docker_engine() as (host, _):
        yield host


@pytest.fixture(scope="session")
def image_store(tmp_path_factory):
    yield str(folder := tmp_path_factory.mktemp("images"))
    shutil.rmtree(folder)


@pytest.fixture
def box(request, image_store, monkeypatch):
    if request.param == "host":
        return Box("host")
    host = request.getfixturevalue("engine")
    for name, value in harbor_variables(host).items() if request.param == "harbor" else ():
        monkeypatch.setenv(name, value)
    return Box(request.param, host, image_store + "/unprepared" * (request.param != "overlay"))


@pytest.fixture
def make_task(tmp_path):
    """Writes a Harbor task that asks for /app/out.txt. `files` add to or replace its files; None removes one."""
    from termrise.envs.tasks.read import read_task

    def make(files=None, name="task", read=True):
        contents = {
            "task.toml": "",
            "instruction.md": "Write done to out.txt.\n",
            "environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app\n",
            "solution/solve.sh": "#!/bin/bash\necho done > out.txt\n",
            "tests/test.sh": '[ "$(cat /app/out.txt)" = done ] && r=1 || r=0\necho $r > /logs/verifier/reward.txt\n',
        } | (files or {})
        folder = tmp_path / "tasks" / name
        for relative, content in contents.items():
            if content is not None:
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                (folder / relative).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_task(folder) if read else folder

    return make


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, env=None, cwd=None):
        command = [sys.executable, "-m", "termrise.launch", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="session")
def template(tokenizer):
    from termrise.training.rollout.template import ChatTemplate

    return ChatTemplate(tokenizer)


@pytest.fixture(scope="session")
def cpu():
    import torch

    from termrise.training.models.hardware import Hardware

    return Hardware(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, tokenizer) -> Path:
    """A random two-layer Llama. Its dropout and its generation settings are there to be ignored."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=2, attention_dropout=0.3, initializer_range=0.2, **sizes
    )
    model = LlamaForCausalLM(config)
    model.generation_config.update(do_sample=True, temperature=0.1, top_k=2, repetition_penalty=2.0)
    folder = tmp_path_factory.mktemp("tiny")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def tiny(tiny_folder, cpu):
    from tiny_models import actor_from

    return actor_from(tiny_folder, cpu)


@pytest.fixture
def easy_recipe(tmp_path, make_task, tokenizer):
    """RSR and RPR for a random model, with a protocol that makes it succeed. No batch divides among two ranks."""
    from tiny_models import save_tiny

    for name in "abcd":
        task = make_task({"instruction.md": f"Write done to out.txt, {name}.\n"}, name=name)
    rpr = {"kind": "rpr", "steps": 2, "tasks_per_step": 3, "actor_lr": 1e-4, "gamma": 0.9}
    recipe = {
        "run": {"dir": str(tmp_path / "run"), "deterministic": True},
        "model": {"name": save_tiny("llama", tmp_path / "llama", tokenizer), "precision": "fp32", "device": "cpu"},
        "tasks": {"path": str(task.path.parent)},
        "rollout": {"protocol": "scripted:AlwaysRight", "max_turns": 2, "max_reply_tokens": 4},
        "wandb": {"mode": "disabled"},
        "stages": [
            {
                "kind": "rsr",
                "discovery": {"attempts": 3},
                "rewrite": {"planner": "extract", "executions": 1},
                "sft": {"lr": 1e-4, "batch_size": 3},
            },
            {**rpr, "critic": {"cold_start": True, "warmup_steps": 1, "calibration_steps": 0}},
        ],
    }
    (tmp_path / "easy.json").write_text(json.dumps(recipe))
    return str(tmp_path / "easy.json")


@pytest.fixture(scope="session")
def train(cpu):
    """`termrise train` in this process."""
    from termrise.configs.loader import load_recipe
    from termrise.training.runner import runner
    from termrise.training.runner.checks import check_recipe

    def run(source, *overrides):
        recipe = load_recipe(source, overrides)
        return json.loads((runner.train(recipe, check_recipe(recipe), cpu).path / "summary.json").read_text())["stages"]

    return run


@pytest.fixture(scope="session")
def launch():
    """Runs Python's arguments alone, or on two CPU ranks under torchrun or deepspeed."""
    from termrise.training.ranks import free_port

    def run(launcher, *arguments, cwd=None):
        port, programs = free_port(), Path(sys.executable).parent
        options = {
            "python": "",
            "torchrun": f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}",
            "deepspeed": f"--num_accelerators=2 --master_addr=127.0.0.1 --master_port={port}",
        }[launcher].split()
        words = ["--module" if word == "-m" and launcher == "deepspeed" else str(word) for word in arguments]
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        env |= {} if launcher == "python" else {"OMP_NUM_THREADS": "1"}
        command = [programs / launcher, *options, *words]
        return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=1800)

    return run


@pytest.fixture
def has_pytest(box):
    if box.name == "host" and not any(Path("/usr").glob("lib/python3*/*-packages/pytest")):
        pytest.skip("the Python under /usr has no pytest; install python3-pytest")
