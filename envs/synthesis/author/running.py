"""Runs a task that is being written, and says what happened in words for its author."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ....configs.errors import Outage, SandboxError, UserError
from ....configs.sandbox import SandboxConfig
from ...env import TaskEnv
from ...gate.admission import TaskValidator
from ...prompts import prompt
from ...sandbox.choice import choose
from ...tasks.read import read_task
from ...tasks.task import Script, Task
from ...trajectory import Verdict
from .agent import Rejected
from .files import cut


@dataclass(frozen=True)
class Run:
    verdict: Verdict
    output: str = ""
    exit_code: int | None = 0
    """Of the last script."""

    def __str__(self) -> str:
        return prompt("author/run", verdict=self.verdict, output=cut(self.output, 2500), cut=cut)


async def load(folder: Path, config: SandboxConfig) -> Task:
    """With its image built. Raises Rejected."""
    try:
        task = read_task(folder)
        with closing(TaskValidator(config)) as validator:
            if problem := await validator.prepare(task):
                raise UserError(problem)
        choose(task, config)
    except UserError as error:
        raise Rejected(f"it cannot be run: {portable(str(error), folder)}") from error
    return task


def portable(reason: str, folder: Path) -> str:
    """The author is not told this machine's paths."""
    return reason.replace(f"{folder}/", "").replace(str(folder), "the task")


def in_place_of_reference(task: Task, script: str) -> list[Script | None]:
    """The script does the last step, and has the reference's files in /solution."""
    *earlier, last = (step.solution for step in task.steps)
    return [*earlier, replace(last, command=script) if last else Script((), script)]


async def run_tests(task: Task, scripts: Sequence[Script | None], config: SandboxConfig) -> Run:
    """After one script for each step. Raises an Outage, since that says nothing of the task."""
    env, output, exit_code = TaskEnv(task, config), "", None
    try:
        await env.reset()
        for script in scripts:
            if script:
                result = await env.play(script)
                output, exit_code = result.output + "[timed out]" * result.timed_out, result.exit_code
            if await env.advance() is None:
                break
        return Run(await env.verify(), output, exit_code)
    except Outage:
        raise
    except SandboxError as error:
        return Run(Verdict("error", reason=str(error)), output, exit_code)
    finally:
        await env.close()


def limits(task: Task, config: SandboxConfig) -> str:
    step = task.steps[-1]
    online = config.network.agent != "none" and step.agent.network != "no-network"
    sizes = {"memory_mb": task.environment.memory_mb or config.memory_mb, "output_bytes": config.max_output_bytes}
    times = {"agent_s": step.agent.timeout_s or config.agent_timeout_s, "tests_s": step.verifier.timeout_s or 0}
    return prompt("author/limits", online=online, one_user=choose(task, config).kind == "bubblewrap", **sizes, **times)
