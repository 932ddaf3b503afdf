"""Terminus-2 beside real Harbor's."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import docker
import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import BASE, HARBOR, harbor_trials
from scripted import VLLM_PYTHON, chat_server, damaged, read_lines, typing
from termrise.configs.schema import RolloutConfig
from termrise.training.ranks import free_port
from termrise.training.rollout.messages import Reply
from termrise.training.rollout.protocols.choice import make_protocol

pytestmark = pytest.mark.integration
THEIR_PROMPTS = ["rollout.prompts=harbor", f"rollout.harbor_env={HARBOR}"]
SLOW_SERVER = "--agent-timeout-multiplier=20"  # Harbor's clock runs while the model writes
EXAMPLE = Path(__file__).parents[2] / "examples/terminus"


def terminus_options(url, model, context_tokens, reply_tokens, *more):
    info = {"max_input_tokens": context_tokens, "max_output_tokens": reply_tokens}
    info |= {"input_cost_per_token": 0, "output_cost_per_token": 0}
    pairs = [f"api_base={url}", f"model_info={json.dumps(info)}", "record_terminal_session=false", *more]
    return [f"--model=hosted_vllm/{model}", *(f"--agent-kwarg={pair}" for pair in pairs)]


@pytest.mark.parametrize("form", ["json", pytest.param("xml", marks=pytest.mark.slow)])
def test_harbor_and_termrise_send_the_same_messages(cli, engine, make_task, tmp_path, form):
    def say(*keystrokes, done=False):
        return typing(*keystrokes, done=done, xml=form == "xml", wait_s=1.5)

    replies = [
        say("echo hello; pwd\n"),
        say("touch never\n")[:40] if form == "json" else "No tags.",
        "First some words. " + say("seq 1 1500 | sed 's/$/ and more/'\n"),
        say("clear\n", "sleep 99\n", "C-c"),
        say(done=True),
        say("echo done > out.txt\n", "ls\n"),
        say(done=True),
        say(done=True),
    ]

    def respond(request):
        sent.append(request["messages"])
        return {"content": replies[len(request["messages"]) // 2], "reasoning_content": "A thought."}

    task = make_task({"environment/Dockerfile": f"FROM {BASE}\nWORKDIR /app\n"})
    (script := task.path / "tests/test.sh").write_text(f"#!/bin/bash\n{script.read_text()}")
    sent, protocol = [], "terminus-2" + "-xml" * (form == "xml")
    with chat_server(respond, whole=True) as url:
        options = terminus_options(url, "scripted", 100_000, 1024, f"parser_name={form}")
        (trial,) = harbor_trials(task.path, "terminus-2", engine, *options, keep=tmp_path)
        keys = [f"rollout.protocol={protocol}", "sandbox.kind=docker", f"sandbox.docker.hosts={engine}"]
        ours = cli("eval", url, "--tasks", task.path, "--out", tmp_path / "ours", *keys, *THEIR_PROMPTS)
    assert ours.returncode == 0, ours.stderr
    assert len(sent) == 2 * len(replies)
    for theirs, mine in zip(sent[: len(replies)], sent[len(replies) :], strict=True):
        assert mine == theirs
    assert "parsing errors" in str(mine)
    compared = cli("compare", *tmp_path.glob("jobs/*"), tmp_path / "ours", "--json")
    row = json.loads(compared.stdout.splitlines()[0])
    assert (trial.reward, row["a"]["passes"], row["b"]["passes"]) == (1, 1, 1)


@pytest.mark.parametrize("protocol", ["terminus-2", "terminus-2-xml"])
def test_what_our_parser_accepts_harbors_reads_alike(protocol):
    ours = make_protocol(RolloutConfig(protocol=protocol))
    theirs = make_protocol(RolloutConfig(protocol=protocol, prompts="harbor", harbor_env=str(HARBOR)))

    @settings(max_examples=1500)
    @given(st.booleans().flatmap(lambda done: damaged(typing("ls\n", "C-c", done=done, xml=protocol.endswith("xml")))))
    def check(text):
        mine, other = ours.parse(Reply(text)), theirs.parse(Reply(text))
        assert mine.complaint or (other.complaint, other.keys, other.claim) == ("", mine.keys, mine.claim)

    check()


@pytest.mark.slow
def test_sft_teaches_the_format_and_harbor_scores_the_served_model(cli, engine, tmp_path):
    """The path of docs/how-to/agents.md, on the real 135M model."""
    subprocess.run([sys.executable, EXAMPLE / "demonstrate.py", *THEIR_PROMPTS], cwd=tmp_path, check=True)
    trained = cli("train", EXAMPLE / "recipe.yaml", *THEIR_PROMPTS, cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    run = tmp_path / "runs/terminus"
    rates = [row["pass_rate"] for row in read_lines(run / "metrics.jsonl") if row["phase"] == "ppo"]
    print(trained.stdout, rates)
    assert min(rates) > 0
    score_served(cli, engine, run, tmp_path)
    shutil.rmtree(run)  # gigabytes of weights


def score_served(cli, engine, run, tmp_path):
    with docker.APIClient(engine) as api:
        api.tag(BASE, "buildpack-deps", "bookworm-scm")
    port, tasks = free_port(), tmp_path / "tasks"
    for task in sorted((run / "tasks/test").iterdir())[::2]:
        shutil.copytree(task, tasks / task.name)
    url, log = f"http://127.0.0.1:{port}/v1", tmp_path / "vllm.log"
    # What `vllm serve` starts. That command does not work in the CPU build.
    command = [VLLM_PYTHON, "-m", "vllm.entrypoints.openai.api_server", "--model", run / "stages/rpr-1/actor"]
    command += ["--served-model-name=mine", "--max-model-len=2048"]
    command += ["--host=127.0.0.1", f"--port={port}", "--generation-config=vllm", "--dtype=float32", "--enforce-eager"]
    env = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_HOST_IP": "127.0.0.1"}
    env |= {"VLLM_NO_USAGE_STATS": "1", "PATH": f"{Path(VLLM_PYTHON).parent}:{os.environ['PATH']}"}
    with log.open("w") as file, subprocess.Popen(command, env=os.environ | env, stdout=file, stderr=file) as server:
        try:
            while "startup complete" not in log.read_text():
                assert server.poll() is None, log.read_text()[-3000:]
                time.sleep(1)
            assert httpx.get(f"{url}/models").is_success
            limits = ["max_turns=3", "temperature=0.7", "enable_summarize=false", 'llm_call_kwargs={"max_tokens": 64}']
            options = terminus_options(url, "mine", 2048, 64, *limits)
            trials = harbor_trials(
                tasks, "terminus-2", engine, *options, "--n-concurrent=6", SLOW_SERVER, keep=tmp_path
            )
            settings = ["--recipe", EXAMPLE / "recipe.yaml", *THEIR_PROMPTS]
            served = cli("eval", url, "--tasks", tasks, "--out", tmp_path / "served", *settings)
        finally:
            server.terminate()
    compared = cli("compare", *tmp_path.glob("jobs/*"), tmp_path / "served")
    print(served.stdout, compared.stdout)
    assert "paired gain on 12 tasks" in compared.stdout, served.stderr + compared.stderr
    assert sum(trial.reward for trial in trials) > 0
