"""Runs one stage of a context from the `make_context` fixture."""

import torch
from safetensors.torch import load_file

from scripted import fence, read_lines
from termrise.training.runner.runner import STAGES
from termrise.training.stage import State

SOLVE, EXIT = fence("echo done > out.txt"), fence("exit")
RUNBOOK = "Goal: a zebra file\nMilestones:\n- {}\nChecks:\n- look\nRecovery:\n- redo\nPitfalls:\n- none"
GOOD, LEAKY = RUNBOOK.format("use echo"), RUNBOOK.format("run echo done > out.txt")


def solver(context):
    if "Write a runbook" in context:
        return f"{GOOD}<|im_end|>"
    return EXIT if "echo done" in context else SOLVE


def run(context):
    (config,) = context.recipe.stages
    state = STAGES[config.kind](config, context).run(State(context.recipe.model.name))
    return state, read_lines(context.folder / "metrics.jsonl")


def changed(context, state):
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (context.recipe.model.name, state.actor))
    return any(not torch.equal(before[name], after[name]) for name in before)
