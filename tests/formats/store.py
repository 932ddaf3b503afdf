"""Stores a run of the present format version, once, before that is released: python tests/formats/store.py

The run has a stage of every kind, and was stopped within its last. No version's folder is ever changed afterwards.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from termrise.configs.loader import load_recipe
from termrise.envs.storage import FORMAT_VERSION
from termrise.training.models.hardware import Hardware
from termrise.training.run.metrics import MetricsLogger
from termrise.training.runner import runner
from termrise.training.runner.checks import check_recipe
from termrise.training.stopping import Stopped

RPR = {"kind": "rpr", "steps": 2, "tasks_per_step": 2, "gamma": 0.9, "reward": "scripted:effort", "actor_lr": 1e-3}
RECIPE = {
    "run": {"dir": "run", "deterministic": True},
    "model": {"name": "./model", "precision": "fp32", "device": "cpu"},
    "tasks": {
        "path": ["builtin", "run/own"],
        "test_share": 0,
        "builtin": {"train": 1, "validation": 1, "test": 1, "unseen_phrasing": 0, "unseen_family": 0},
    },
    "pool": {"scheduler": "lineage"},
    "rig": {"rollouts": 2, "rounds": 1},
    "rollout": {"protocol": "scripted:AlwaysRight", "max_turns": 2, "max_reply_tokens": 2},
    "wandb": {"mode": "disabled"},
    "steer": {"validate_every": 1, "patience": 9},
    "checkpoints": {"keep": 1},
    "stages": [
        {"kind": "sft", "data": "chats.jsonl"},
        {"kind": "rsr", "discovery": {"attempts": 4}, "rewrite": {"planner": "extract", "executions": 1}},
        {"kind": "evolve"},
        RPR | {"steps": 1, "critic": {"cold_start": True, "warmup_steps": 0, "calibration_steps": 0}},
        {"kind": "rig", "max_tasks": 1},
        RPR | {"critic": {"calibration_steps": 0}},
    ],
}
# The tasks lie within the run, so that its pools name no other path. That is why `run.json` must come first.
FILES = {
    "run/run.json": json.dumps({"format_version": FORMAT_VERSION, "id": "stored"}),
    "recipe.json": json.dumps(RECIPE, indent=1),
    "chats.jsonl": '{"prompt": "a", "completion": "b"}',
    "run/own/done/task.toml": "",
    "run/own/done/instruction.md": "Write done to out.txt.",
    "run/own/done/environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app",
    "run/own/done/solution/solve.sh": "echo done > out.txt",
    "run/own/done/tests/test.sh": "[ -s /app/out.txt ] && r=1 || r=0\necho $r > /logs/verifier/reward.txt",
    "run/own/done.wrappers.yaml": "format_version: 1\nwrappers: [{name: cut-output, strength: 0.5}]",
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}{{ 'assistant:' * add_generation_prompt }}"
)


def save_model(folder):
    letters = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<end>", chat_template=TEMPLATE).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=257, tie_word_embeddings=True, **sizes)).save_pretrained(folder)


def log(tracker, stage, phase, *arguments, original=MetricsLogger.log, **options):
    original(tracker, stage, phase, *arguments, **options)
    if (stage, phase) == ("rpr-2", "validation"):
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.path.append(str((here := Path(__file__).resolve().parent).parent))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        save_model("model")
        for name, text in FILES.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n")
        recipe = load_recipe("recipe.json")
        with patch.object(MetricsLogger, "log", log), suppress(Stopped):
            runner.train(recipe, check_recipe(recipe), Hardware(torch.device("cpu"), torch.float32))
        shutil.copytree(folder, here / str(FORMAT_VERSION), ignore=shutil.ignore_patterns(".lock"))
