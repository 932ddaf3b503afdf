"""Runs one stage of a context from the `make_context` fixture."""

import torch
from safetensors.torch import load_file

from scripted import fence, read_lines
from termrise.envs.progress import no_progress
from termrise.training.data.collector import Collector
from termrise.training.evaluation.evaluator import Evaluator
from termrise.training.run.checkpoints import CheckpointManager
from termrise.training.run.metrics import MetricsLogger
from termrise.training.run.model_store import ModelStore
from termrise.training.run.recorder import Recorder
from termrise.training.runner.stage_run import STAGES
from termrise.training.stage import StageContext, State

SOLVE, EXIT = fence("echo done > out.txt"), fence("exit")
RUNBOOK = "Goal: a zebra file\nMilestones:\n- {}\nChecks:\n- look\nRecovery:\n- redo\nPitfalls:\n- none"
GOOD, LEAKY = RUNBOOK.format("use echo"), RUNBOOK.format("run echo done > out.txt")


def solver(context):
    if "Write a runbook" in context:
        return f"{GOOD}<|im_end|>"
    return EXIT if "echo done" in context else SOLVE


def context_of(recipe, folder, hardware, rollouts, pool, held_out=()):
    """The context of a stage named `stage`, which writes straight into `folder`."""
    metrics = MetricsLogger(folder / "metrics.jsonl" if folder.exists() else None, (), None, no_progress)
    recorder = Recorder("stage", folder, recipe, metrics, hardware.ranks)
    collector = Collector(rollouts, pool, recorder, hardware.ranks, lambda *_: None)
    return StageContext(
        *("stage", folder, recipe, hardware, pool, rollouts, collector),
        ModelStore(recipe, hardware, rollouts.policy, recorder, State(recipe.model.name)),
        Evaluator(recipe, {"test": held_out}, {}, collector),
        recorder,
        CheckpointManager(recipe.checkpoints, recorder, pool, rollouts.policy.sampler, hardware.ranks),
    )


def run(context):
    (config,) = context.recipe.stages
    state = STAGES[config.kind](config, context).run(context.models.start)
    return state, read_lines(context.folder / "metrics.jsonl")


def changed(context, state):
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (context.recipe.model.name, state.actor))
    return any(not torch.equal(before[name], after[name]) for name in before)
