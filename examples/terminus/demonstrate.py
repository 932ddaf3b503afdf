"""Writes the dataset of recipe.yaml: the training tasks' reference solutions, typed into a real terminal.

python examples/terminus/demonstrate.py [KEY=VALUE]...

It stands in for a strong agent's trajectories, which is what a real run would start from.
"""

import asyncio
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from termrise.configs.loader import load_recipe
from termrise.envs.env import TaskEnv
from termrise.envs.pool.sources import read_sources
from termrise.envs.storage import write_text
from termrise.envs.trajectory import Turn
from termrise.training.rollout.loop import Job, run_episode
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.protocols.choice import make_protocol


class Reference:
    """A policy that types a task's solution, and then claims completion."""

    max_context_tokens, used_tokens, segments, call_order = 10**6, 0, (), ()

    def __init__(self, task, protocol):
        commands = (task.path / "solution/solve.sh").read_text().splitlines()[2:]
        self._turns, self._protocol = iter([Turn("", (command,)) for command in commands]), protocol

    def open(self, sampling, seed):
        return self

    async def reply(self, messages, shape):
        return self._protocol.spell(next(self._turns, Turn("", claim=True)))


def main():
    recipe = load_recipe(str(Path(__file__).with_name("recipe.yaml")), sys.argv[1:])
    protocol, lines = make_protocol(recipe.rollout), []
    with tempfile.TemporaryDirectory() as folder:
        for task in read_sources(recipe.tasks, Path(folder)).write(Path(folder))["train"]:
            job, env = Job(task, 0, Sampling(1.0)), partial(TaskEnv, config=recipe.sandboxes)
            episode = asyncio.run(run_episode(job, env, Reference(task, protocol), protocol, recipe.rollout))
            lines.append(json.dumps(episode.atif("reference")) + "\n")
    write_text(out := Path(recipe.stages[0].data[0]), "".join(lines))
    print(f"wrote {len(lines)} trajectories to {out}")


if __name__ == "__main__":
    main()
