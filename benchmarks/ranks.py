"""python -m benchmarks.ranks: what one rank holds, writes and reads.

Targets: with 10 times the episodes and SFT data, a rank's peak host memory grows by under 20%. Of four ranks, each
writes and reads about a quarter of a checkpoint. The episodes are made up, since only their sizes matter.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed.checkpoint as dcp

import termrise
from termrise.configs.loader import load_recipe
from termrise.configs.model import ModelConfig
from termrise.configs.scale import ParallelConfig
from termrise.envs.trajectory import Trajectory, Turn, Verdict
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import Actor, load_actor
from termrise.training.models.hardware import Hardware, open_hardware
from termrise.training.models.learner import Learner
from termrise.training.models.packing import Packer
from termrise.training.ranks import free_port
from termrise.training.rollout.episode import Episode, Segment, Span

from .gpu_check.parts import Check
from .workload import as_episode

_EPISODES, _TURNS, _REPLY, _OUTPUT = 100, 10, 60, 140


async def made_up(_, job):
    rng, spans = np.random.default_rng(job.seed), []
    for _ in range(_TURNS):
        output, reply = (rng.integers(256, size=size, dtype=np.int32) for size in (_OUTPUT, _REPLY))
        spans += [Span("observation", output), Span("reply", reply, np.full(_REPLY, -6.2, "f"), np.zeros_like(reply))]
    turns = tuple(Turn(rng.bytes(2 * _REPLY).hex(), ("ls",), rng.bytes(2 * _OUTPUT).hex()) for _ in range(_TURNS))
    played = Trajectory(job.task.name, job.task.family, "Do it.", "plain", turns, "claimed", Verdict("pass"))
    return Episode(played, (Segment(tuple(spans)),))


def memory(folder, episodes):
    """An RSR stage that trains on all its episodes, and then one RPR step of as many."""
    rsr = {"kind": "rsr", "discovery": {"attempts": int(episodes), "scaffolds": ["plain"]}}
    rpr = {"kind": "rpr", "steps": 1, "tasks_per_step": 4, "rollouts_per_task": int(episodes) // 4}
    rpr |= {"max_logprob_gap": 99, "critic": {"cold_start": True, "warmup_steps": 0, "calibration_steps": 0}}
    builtin = {"families": ["create-file"], "train": 4, "test": 2, "unseen_phrasing": 0, "unseen_family": 0}
    keys = {"run": {"dir": f"{folder}/run-{episodes}"}, "wandb": {"mode": "disabled"}, "stages": [rsr, rpr]}
    keys |= {"model": {"name": f"{folder}/model", "precision": "fp32"}, "tasks": {"builtin": builtin}}
    with patch("termrise.training.rollout.stream.Rollouts.episode", made_up):
        termrise.train(load_recipe(None, (), keys))
    return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


def checkpoint(folder):
    config, read, read_data = (
        ModelConfig(name=f"{folder}/model", precision="fp32"),
        [],
        dcp.HuggingFaceStorageReader.read_data,
    )

    def counted(reader, plan, planner):
        read.extend(4 * item.lengths.numel() for item in plan.items)
        return read_data(reader, plan, planner)

    with open_hardware(config, ParallelConfig(strategy="zero3")) as hardware:
        actor = Actor(load_actor(config.name, hardware, config), hardware)
        learner = Learner(actor, hardware, [{"params": actor.parameters(), "lr": 1e-3}])
        (minibatch,) = Batch([as_episode([[1, 2], [3]])], Packer(0, hardware.device, hardware.ranks)).minibatches(1)
        learner.step(minibatch.packs, lambda pack: learner.model(pack)[0].sum())
        learner.save_checkpoint(saved := Path(folder, "checkpoint"), "actor")
        with patch.object(dcp.HuggingFaceStorageReader, "read_data", counted):
            learner.load_checkpoint(saved, "actor")
        files = f"*/shard-{hardware.ranks.rank + 1:05}-*", "*/*"
        own, whole = (sum(file.stat().st_size for file in saved.glob(pattern)) for pattern in files)
        return {"wrote": round(own / whole, 3), "read": round(sum(read) / whole, 3)}


def on_ranks(count, part, folder, *arguments):
    options = [f"--nproc-per-node={count}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", __spec__.name, part, folder, *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(count)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        Check(Hardware(torch.device("cpu"), torch.float32), Path(folder), None).model()
        for episodes in (_EPISODES, 10 * _EPISODES):
            print(json.dumps({"episodes": episodes, "ranks": on_ranks(2, "memory", folder, str(episodes))}), flush=True)
        print(json.dumps({"checkpoint": on_ranks(4, "checkpoint", folder)}))


if __name__ == "__main__":
    if "RANK" in os.environ:
        result = {"memory": memory, "checkpoint": checkpoint}[sys.argv[1]](*sys.argv[2:])
        Path(sys.argv[2], f"{os.environ['RANK']}.json").write_text(json.dumps(result))
    else:
        main()
