"""Writes the dataset of recipe.yaml: the training tasks' reference solutions, played through the real mini-swe-agent.

python examples/mini-swe-agent/demonstrate.py [KEY=VALUE]...

It stands in for a strong agent's conversations, which is what a real run would start from.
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
from termrise.training.rollout.loop import Job, run_episode
from termrise.training.rollout.messages import Reply, Sampling
from termrise.training.rollout.protocols.choice import make_protocol


class Reference:
    """A policy that gives a task's solution one command at a time, and keeps the conversation."""

    max_context_tokens, used_tokens, segments, call_order = 10**6, 0, (), ()

    def __init__(self, task, finish):
        self._commands = iter([*(task.path / "solution/solve.sh").read_text().splitlines()[2:], finish])

    def open(self, sampling, seed):
        return self

    async def reply(self, messages, shape):
        reply = Reply(f"```mswea_bash_command\n{next(self._commands)}\n```")
        self.messages = [{"role": message.role, "content": message.text} for message in (*messages, reply.message)]
        return reply


def main():
    recipe = load_recipe(str(Path(__file__).with_name("recipe.yaml")), sys.argv[1:])
    config, env, lines = recipe.rollout, partial(TaskEnv, config=recipe.sandboxes), []
    with tempfile.TemporaryDirectory() as folder:
        for task in read_sources(recipe.tasks, Path(folder)).write(Path(folder))["train"]:
            job, policy = Job(task, 0, Sampling(1.0)), Reference(task, config.harness[0].finish)
            verdict = asyncio.run(run_episode(job, env, policy, make_protocol(config), config)).trajectory.verdict
            if not verdict.success:
                sys.exit(f"{task.name}: {verdict.reason}")
            lines.append(json.dumps({"messages": policy.messages}) + "\n")
    write_text(out := Path(recipe.stages[0].data[0]), "".join(lines))
    print(f"wrote {len(lines)} conversations to {out}")


if __name__ == "__main__":
    main()
