"""One way to run a task in each kind of sandbox, so that one suite holds them all to the same contract."""

import asyncio
from dataclasses import dataclass

from engine import BASE
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.gate.gate import gate, play
from termrise.envs.runtime.images.prepare import Preparer


@dataclass(frozen=True)
class Box:
    name: str
    """`host` and `overlay` are bubblewrap on the host's programs, and on a prepared image."""
    engine: str = ""
    store: str | None = None

    def config(self, task, **keys):
        if self.name == "host":
            return SandboxConfig(kind="bubblewrap", **keys)
        kind = "bubblewrap" if self.name == "overlay" else self.name
        config = SandboxConfig(
            **{"kind": kind, "store": self.store, "images": {"*": BASE}, "docker": {"hosts": self.engine}} | keys
        )
        if self.name == "overlay":
            Preparer(config).prepare(task)
        return config

    def session(self, task, *commands, **keys):
        async def run():
            env = TaskEnv(task, self.config(task, **keys))
            try:
                await env.reset()
                return [await env.step([command]) for command in commands]
            finally:
                await env.close()

        return asyncio.run(run())

    def texts(self, *arguments, **keys):
        return [observation.text for observation in self.session(*arguments, **keys)]

    def grade(self, task, script="", reference=False, **keys):
        return asyncio.run(play(task, self.config(task, **keys), script=script, reference=reference))[0]

    def gate(self, task, **keys):
        return asyncio.run(gate(task, self.config(task, **keys)))
