"""The model and the episodes that the benchmarks share, and the stopwatch."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from termrise.envs.trajectory import Trajectory, Verdict
from termrise.training.models.hardware import Hardware
from termrise.training.rollout.episode import Episode, Segment, Span

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}


@dataclass
class Workload:
    hardware: Hardware
    random_weights: bool
    episodes_file: Path
    peak_tflops: float | None

    @cached_property
    def model(self):
        if not self.random_weights:
            return MODEL
        self._folder = tempfile.TemporaryDirectory()
        return save_random(self._folder.name, vocab_size=49152, num_hidden_layers=30, **_SIZES)

    @cached_property
    def conversations(self):
        """For each episode, lists of token ids that alternate between context and reply."""
        if not self.episodes_file.exists():
            self.episodes_file.parent.mkdir(parents=True, exist_ok=True)
            self.episodes_file.write_text(json.dumps(_record(self.hardware)))
        return json.loads(self.episodes_file.read_text())

    def seconds(self, *contenders, rounds=2):
        """Each one's median time. They take turns, so that a drift of the machine touches all alike."""
        times = [[] for _ in contenders]
        for _ in range(rounds):
            for contender, own in zip(contenders, times, strict=True):
                started = self._now()
                contender()
                own.append(self._now() - started)
        return list(map(median, times))

    def _now(self):
        if self.hardware.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def save_random(folder, **sizes):
    torch.manual_seed(0)
    config = LlamaConfig(tie_word_embeddings=True, max_position_embeddings=8192, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def as_episode(parts):
    spans = []
    for index, ids in enumerate(parts):
        sampled = (np.full(len(ids), -99, np.float32), np.zeros(len(ids), np.int32)) if index % 2 else ()
        spans.append(Span("reply" if sampled else "observation", np.array(ids, np.int32), *sampled))
    return Episode(Trajectory("", "", "", "plain", (), "turns", Verdict("fail")), (Segment(tuple(spans)),))


def _record(hardware):
    """The real model in real sandboxes, twice on each of 16 of the quickstart's multi-turn tasks."""
    from termrise.configs.loader import load_recipe
    from termrise.envs.pool.sources import read_sources
    from termrise.training.rollout.loop import Job
    from termrise.training.rollout.messages import Sampling
    from termrise.training.samplers.local import load_template, start_rollouts

    recipe = load_recipe("quickstart", ["tasks.builtin.train=56"])
    with tempfile.TemporaryDirectory() as folder:
        tasks = [
            task
            for task in read_sources(recipe.tasks, Path(folder)).write(Path(folder))["train"]
            if "multi-turn" in task.tags
        ]
        jobs = [Job(tasks[seed // 2], seed, Sampling(1.0)) for seed in range(32)]
        with start_rollouts(recipe, MODEL, load_template(recipe), hardware, Path(folder)) as rollouts:
            return [[span.ids.tolist() for span in e.segments[0].spans] for e in rollouts.submit(jobs).result()]
