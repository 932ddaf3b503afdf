"""The Env seam, and its plain implementation: a task in a sandbox."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..configs.plugins import resolve
from ..configs.schema import Sandbox as SandboxConfig
from .sandbox.bubblewrap import Bubblewrap
from .sandbox.contract import CommandResult, Sandbox, SandboxError
from .sandbox.variables import expand
from .tasks.task import Task
from .trajectory import Stop, Verdict
from .verifier.report import read_verdict
from .verifier.tamper import find_tampering

SANDBOXES: dict[str, type[Sandbox]] = {"bubblewrap": Bubblewrap}


@dataclass(frozen=True)
class Observation:
    text: str
    failed: bool = False
    stop: Stop | None = None


class Env(Protocol):
    async def reset(self) -> str:
        """Starts the episode and returns the instruction."""

    async def step(self, commands: Sequence[str]) -> Observation: ...

    async def verify(self) -> Verdict:
        """Grades the present state. It can be repeated and shows the agent nothing."""

    async def close(self) -> None: ...


class TaskEnv:
    def __init__(self, task: Task, config: SandboxConfig, fixed_dates: bool = False) -> None:
        self._task, self._config = task, config
        self._sandbox = resolve(config.kind, SANDBOXES, "sandbox.kind")(task, config, fixed_dates)
        # Only time in commands is spent, so waiting for the sampler costs the agent nothing.
        self._time_left_s = task.agent_timeout_s or config.agent_timeout_s
        self._touched = False

    async def reset(self) -> str:
        await self._sandbox.start()
        return self._task.instruction

    async def step(self, commands: Sequence[str]) -> Observation:
        texts, failed = [], False
        for command in commands:
            result = await self._run(command, self._config.command_timeout_s)
            texts.append(_describe(result))
            failed |= result.exit_code != 0
            if result.fatal or self._time_left_s <= 0:
                return Observation("\n".join(texts), True, "sandbox" if result.fatal else "time")
        return Observation("\n".join(texts), failed)

    async def play(self, script: str) -> CommandResult:
        """Runs a whole script as the agent, with all of the task's time."""
        return await self._run(script, None)

    async def play_reference(self) -> CommandResult:
        assert self._task.solution
        await self._sandbox.upload(self._task.solution, "/solution")
        env = expand(self._task.solution_env, self._config.pass_env)
        return await self.play(shlex.join(["env", *(f"{k}={v}" for k, v in env.items()), "/solution/solve.sh"]))

    async def verify(self) -> Verdict:
        verdict = await self._grade()
        if verdict.outcome == "error" and self._touched and await self._verifier_works_untouched():
            # Once more, so that a passing fault of the machine is not laid on the agent.
            verdict = await self._grade()
            if verdict.outcome == "error":
                return Verdict("fail", reason=f"the agent's changes broke the verifier: {verdict.reason}")
        return verdict

    async def close(self) -> None:
        await self._sandbox.stop()

    async def _run(self, command: str, limit_s: float | None) -> CommandResult:
        self._touched = True
        started = time.monotonic()
        result = await self._sandbox.run(command, min(self._time_left_s, limit_s or self._time_left_s))
        self._time_left_s -= time.monotonic() - started
        return result

    async def _grade(self) -> Verdict:
        try:
            run = await self._sandbox.run_tests()
        except SandboxError as error:
            return Verdict("error", reason=str(error))
        if reason := find_tampering(self._task, run.changes):
            return Verdict("fail", reason=f"tampering: {reason}")
        return read_verdict(run, self._config.reward_key, self._config.pass_threshold)

    async def _verifier_works_untouched(self) -> bool:
        control = TaskEnv(self._task, self._config)
        try:
            await control.reset()
            return (await control.verify()).outcome != "error"
        except SandboxError:
            return False
        finally:
            await control.close()


def _describe(result: CommandResult) -> str:
    notes = [result.output.strip("\n").rstrip()]
    if result.fatal:
        notes.append(f"[the sandbox stopped: {result.fatal}]")
    elif result.timed_out:
        notes.append("[timed out]")
    elif result.exit_code:
        notes.append(f"[exit status {result.exit_code}]")
    if result.shell_ended:
        notes.append("[the shell ended; this is a new one]")
    return "\n".join(note for note in notes if note)
