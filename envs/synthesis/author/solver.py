"""The author as a solver, which sees only the instruction and the environment."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel, Field

from ....configs.sandbox import SandboxConfig
from ...env import TaskEnv
from ...prompts import prompt
from ...tasks.task import Task
from ...trajectory import Verdict
from .agent import Author, Rejected, Reply, Result
from .files import fingerprint
from .running import limits


class Claim(BaseModel):
    comment: str = Field(description="What you did, and anything in the instruction that you had to guess.")


@dataclass(frozen=True)
class Solved:
    verdict: Verdict
    commands: list[list[str]]
    """For each step."""
    turns: int
    comment: str


class Shell:
    """The lasting shell that the policy would have. The sandbox starts when it is first needed."""

    def __init__(self, task: Task, config: SandboxConfig) -> None:
        self.shape: type[Reply] = Reply
        self.key, self.env, self._limits = (
            fingerprint(task.path / "environment"),
            TaskEnv(task, config),
            limits(task, config),
        )
        self.commands: list[str] = []
        self.turns, self._started = 0, False

    def describe(self) -> str:
        return prompt("author/shell", limits=self._limits)

    async def start(self) -> None:
        if not self._started:
            self._started = True
            await self.env.reset()

    async def use(self, reply: Reply) -> list[Result]:
        results = []
        self.turns += bool(reply.commands)
        for command in (command.replace("\0", "") for command in reply.commands):
            await self.start()
            seen = await self.env.step([command])
            if seen.stop:
                raise Rejected(f"the author ran out of time, or its sandbox stopped: {seen.text[-200:]}")
            self.commands.append(command)
            results.append(Result(f"$ {command}", seen.text, not seen.failed))
        return results


async def solve(task: Task, author: Author) -> Solved:
    shell, commands, comment = Shell(task, author.sandbox), [], ""
    try:
        await shell.start()
        for number, step in enumerate(task.steps):
            earlier, comment = [each.instruction for each in task.steps[:number]], "It did not finish."
            with suppress(Rejected):
                brief = prompt("author/solve", instruction=step.instruction, earlier=earlier)
                comment = (await author.work(brief, shell, Claim)).comment
            commands.append(shell.commands)
            shell.commands = []
            if await shell.env.advance() is None:
                break
        return Solved(await shell.env.verify(), commands, shell.turns, comment)
    finally:
        await shell.env.close()
