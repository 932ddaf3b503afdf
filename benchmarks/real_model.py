"""python -m benchmarks.real_model tools|thinking --out FILE [KEY=VALUE]...: SmolLM3-3B plays, and takes a PPO step.

Target: a gradient that is not zero, and a log-prob gap under 0.05. FILE gets the episodes, for a person to read. If it
exists, its episodes are trained on again. Only the last layers are trained, so that a CPU can take the step.
"""

import argparse
import json
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from termrise.configs.loader import load_recipe
from termrise.envs.pool.sources import read_sources
from termrise.training.algorithms.batch import Batch
from termrise.training.algorithms.ppo import PpoTrainer
from termrise.training.models.actor import load_actor
from termrise.training.models.hardware import open_hardware, release_memory
from termrise.training.rollout.episode import Episode
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.metrics import episode_metrics
from termrise.training.samplers.local import load_template, start_rollouts

FAMILIES = ["create-file", "copy-file", "rename-file", "make-executable", "count-lines", "csv-total"]
RECIPE = {
    "model": {"name": "HuggingFaceTB/SmolLM3-3B", "lora": {"rank": 16}, "freeze_layers": 32},
    "tasks": {"builtin": {"families": FAMILIES, "train": 8, "test": 1, "unseen_phrasing": 0, "unseen_family": 0}},
    "rollout": {"max_turns": 2, "max_context_tokens": 2048, "cache_tokens": 8192, "summarise": False},
    "stages": [{"kind": "rpr", "temperature": 0.6, "actor_lr": 1e-5, "critic": {"cold_start": True}}],
}
MODES = {
    "tools": ["protocol=tools", "thinking=off", "max_reply_tokens=80"],
    "thinking": ["thinking=keep", "max_thinking_tokens=48", "max_reply_tokens=112"],
}


def play(recipe, hardware):
    sampling = Sampling(recipe.stages[0].temperature)
    with tempfile.TemporaryDirectory() as name:
        tasks = read_sources(recipe.tasks, folder := Path(name)).write(folder)["train"]
        with start_rollouts(recipe, recipe.model.name, load_template(recipe), hardware, folder) as rollouts:
            return rollouts.submit([Job(task, seed, sampling) for seed, task in enumerate(tasks)]).result()


def step(episodes, recipe, hardware):
    load = partial(load_actor, recipe.model.name, hardware, recipe.model)
    ppo = PpoTrainer(recipe.stages[0], load, None, recipe, hardware, lambda _: nullcontext())
    batch = Batch(episodes, ppo.packer, [float(episode.trajectory.verdict.success) for episode in episodes])
    with ppo.using_critic():
        ppo.init_critic_bias(batch)
        metrics = ppo.update_critic(batch, estimate := ppo.estimate_advantages(batch))
    return metrics | ppo.update_actor(batch, estimate, lambda _: None)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_model")
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_intermixed_args()
    recipe = load_recipe(None, [*(f"rollout.{key}" for key in MODES[options.mode]), *options.overrides], RECIPE)
    with open_hardware(recipe.model, recipe.parallel) as hardware:
        if not options.out.exists():
            options.out.write_text(json.dumps([episode.record() for episode in play(recipe, hardware)]))
            release_memory()
        episodes = list(map(Episode.from_record, json.loads(options.out.read_text())))
        print(json.dumps(episode_metrics(episodes) | step(episodes, recipe, hardware)))


if __name__ == "__main__":
    main()
