"""An exported model, served by its own script and scored with its own settings."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from engine import HARBOR
from scripted import VLLM_PYTHON
from termrise.launch.export.export import export
from termrise.training.ranks import free_port

pytestmark = [pytest.mark.integration, pytest.mark.slow]
# Harbor's models pass over a key that they do not know, so each is looked for in what they kept.
READ_JOB = """
import inspect, json, sys, yaml
from harbor.agents.terminus_2 import Terminus2
from harbor.models.job.config import JobConfig
(agent,) = JobConfig.model_validate(yaml.safe_load(open(sys.argv[1]))).agents
assert set(agent.kwargs) <= set(Terminus2.options_model.model_fields)
Terminus2.options_model.model_validate(agent.kwargs)
print(agent.model_dump_json())
"""


@contextmanager
def served(model, folder):
    """`vllm serve` does not work in the CPU build, so a `vllm` of ours starts what it would."""
    (program := folder / "bin/vllm").parent.mkdir()
    program.write_text(f'#!/bin/sh\nshift\nexec {VLLM_PYTHON} -m vllm.entrypoints.openai.api_server --model "$@"\n')
    program.chmod(0o755)
    env = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_HOST_IP": "127.0.0.1"}
    env |= {"VLLM_NO_USAGE_STATS": "1", "PATH": f"{program.parent}:{Path(VLLM_PYTHON).parent}:{os.environ['PATH']}"}
    port, log = free_port(), folder / "vllm.log"
    command = ["sh", model / "serve.sh", "--port", str(port), "--enforce-eager"]
    with log.open("w") as file, subprocess.Popen(command, env=os.environ | env, stdout=file, stderr=file) as server:
        try:
            while "startup complete" not in log.read_text():
                assert server.poll() is None, log.read_text()[-3000:]
                time.sleep(1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


@pytest.fixture
def exported(easy_recipe, train, tmp_path):
    train(easy_recipe, "eval.temperature=0.7", "eval.top_p=0.9")
    export(tmp_path / "run", tmp_path / "a model", "model")
    return tmp_path / "a model"


def test_vllm_serves_the_export_as_transformers_computes_it(exported, tmp_path):
    messages = [{"role": "user", "content": "List the files."}]
    request = {"model": "termrise-rpr-1", "messages": messages, "max_tokens": 8, "temperature": 0}
    with served(exported, tmp_path) as url:
        answer = httpx.post(f"{url}/chat/completions", json=request | {"return_token_ids": True}, timeout=300).json()
    assert "'temperature': 0.7" in (log := (tmp_path / "vllm.log").read_text()) and "'top_p': 0.9" in log
    asked = AutoTokenizer.from_pretrained(exported).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(exported, dtype=torch.float32)
    (ids,) = model.generate(**asked, do_sample=False, max_new_tokens=8).tolist()
    assert answer["prompt_token_ids"] + answer["choices"][0]["token_ids"] == ids


def test_harbor_reads_the_job_and_eval_takes_the_trained_settings(cli, exported, tmp_path):
    command = [HARBOR / "bin/python", "-c", READ_JOB, exported / "harbor.yaml"]
    env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HARBOR_TELEMETRY": "off"}
    agent = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=env).stdout)
    assert (agent["model_name"], agent["kwargs"]["temperature"]) == ("hosted_vllm/termrise-rpr-1", 0.7)
    result = cli("eval", exported, "--tasks", tmp_path / "tasks", "--json")
    summary = json.loads(result.stdout.splitlines()[-1])
    assert (summary["pass_rate"], summary["turns"]) == (1, 2)  # only the trained protocol lets a random model pass
