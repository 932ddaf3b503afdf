import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from scripted import MODEL

os.environ["WANDB_MODE"] = "offline"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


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
    from termrise.training.models.actor import load_actor

    return load_actor(str(tiny_folder), cpu)
