"""A task in a sandbox, step by step, with no rule yet about what the tests may see."""

import asyncio
import shlex
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from ...configs.errors import SandboxError
from ...configs.plugins import resolve
from ...configs.sandbox import SandboxConfig
from ..paths import absolute, within
from ..runtime.variables import expand
from ..sandbox.bubblewrap import Bubblewrap
from ..sandbox.choice import choose
from ..sandbox.contract import CommandResult, Sandbox
from ..sandbox.copies import entries, pack
from ..sandbox.docker import Docker
from ..sandbox.harbor import Harbor
from ..sandbox.setting import anchored
from ..sandbox.untrusted_tar import UntrustedTar
from ..tasks.task import Healthcheck, Script, Step, Task
from ..terminal.tmux import Terminal
from .agent_log import AgentLog

SANDBOXES: dict[str, type[Sandbox]] = {"bubblewrap": Bubblewrap, "docker": Docker, "harbor": Harbor}
_SETUP_S = 600.0
_UNATTENDED = (Path(__file__).parent / "unattended.sh").read_text()


def check_kind(config: SandboxConfig) -> None:
    resolve(config.kind, {"auto": None, **SANDBOXES}, "sandbox.kind")


@asynccontextmanager
async def open_attempt(task: Task, config: SandboxConfig) -> AsyncIterator["Attempt"]:
    """Raises UserError if the task asks for what the sandbox cannot give."""
    sandbox = resolve(choose(task, config).kind, SANDBOXES, "sandbox.kind")(task, config)
    try:
        await sandbox.start()
        yield Attempt(task, config, sandbox)
    finally:
        await sandbox.stop()


class Attempt:
    def __init__(self, task: Task, config: SandboxConfig, sandbox: Sandbox) -> None:
        self._task, self._config, self.sandbox = task, config, sandbox
        self._log = AgentLog(task, config.max_output_bytes)

    async def begin(self, step: Step) -> None:
        if step.setup:
            result = await self.play(step.setup, step, _SETUP_S)
            if result.exit_code != 0:
                raise SandboxError(f"setup.sh of step {step.name} failed: {result.output.strip()[-300:]}")
        for check in step.healthchecks:
            await self._await_health(check, step)

    async def solve(self, steps: Sequence[Step]) -> str:
        """Begins each step, and plays its reference solution if it has one. Returns what the last one printed."""
        output = ""
        for step in steps:
            await self.begin(step)
            if step.solution:
                result = await self.act(step.solution, step, step.agent.timeout_s or self._config.agent_timeout_s)
                output = result.output + "[timed out]" * result.timed_out
        return output

    async def run(self, command: str, step: Step, timeout_s: float) -> CommandResult:
        """Runs a command of the agent's in its lasting shell."""
        user = step.agent.user
        return await self._log.record(command, lambda text, kept: self.sandbox.run(text, timeout_s, user, kept))

    async def act(self, script: Script, step: Step, timeout_s: float) -> CommandResult:
        """Plays a script as the agent's work. A reference solution is not waited for once it only serves."""

        async def play(command: str, kept: int) -> CommandResult:
            if script is step.solution and not self._task.composition:
                command = f"solution={shlex.quote(command)}\n{_UNATTENDED}"
            return await self.play(replace(script, command=command), step, timeout_s, kept)

        return await self._log.record(script.command, play)

    async def play(self, script: Script, step: Step, timeout_s: float, max_bytes: int = 0) -> CommandResult:
        if script.copies:
            with tempfile.NamedTemporaryFile() as archive:
                with tarfile.open(archive.name, "w") as tar:
                    copies = anchored(script.copies, self.sandbox.workdir)
                    await asyncio.to_thread(pack, entries(copies, as_scripts=True), tar)
                await self.sandbox.upload(Path(archive.name))
        env = [f"{name}={value}" for name, value in expand(script.env, self._config.pass_env).items()]
        return await self._run_in_new_shell(script.command, timeout_s, step.agent.user, env, max_bytes)

    @asynccontextmanager
    async def to_grade(self, step: Step, terminals: Iterable[Terminal] = ()) -> AsyncIterator[Sandbox]:
        """The agent's sandbox, or a separate verifier's with the artifacts in it."""
        await self._log.leave(self.sandbox, terminals)
        for command, terms in step.collect:
            await self._run_in_new_shell(command, terms.timeout_s or _SETUP_S, terms.user, [])
        if not step.separate:
            yield self.sandbox
            return
        async with open_attempt(self._task.verifier_of(step), self._config) as verifier:
            with tempfile.TemporaryDirectory() as folder:
                taken, given = Path(folder, "taken.tar"), Path(folder, "given.tar")
                await self.sandbox.download(step.separate.artifacts, taken)
                declared = [absolute(self.sandbox.workdir, a.path) for a in step.separate.artifacts]
                await asyncio.to_thread(self._filter_artifacts, taken, given, declared)
                await verifier.sandbox.upload(given)
            yield verifier.sandbox

    def _filter_artifacts(self, taken: Path, given: Path, declared: list[str]) -> None:
        with taken.open("rb") as file, tarfile.open(given, "w") as tar:
            artifacts = UntrustedTar(file, self._task.environment.storage_mb or self._config.storage_mb)
            artifacts.copy_to(tar, lambda path: not any(within(path, place) for place in declared))

    async def _run_in_new_shell(
        self, command: str, timeout_s: float, user: str | None, env: list[str], max_bytes: int = 0
    ) -> CommandResult:
        """In a shell of its own, in the workdir."""
        script = shlex.quote(f"cd {shlex.quote(self.sandbox.workdir)}\n{command}")
        shell = shlex.join([*(["env", *env] if env else []), "bash", "-c", 'eval "$(cat)"'])
        return await self.sandbox.run(f"{shell} <<< {script}", timeout_s, user, max_bytes)

    async def _await_health(self, check: Healthcheck, step: Step) -> None:
        grace_ends, failures = time.monotonic() + check.start_period_s, 0
        while True:
            starting = time.monotonic() < grace_ends
            if (await self._run_in_new_shell(check.command, check.timeout_s, step.agent.user, [])).exit_code == 0:
                return
            if (failures := failures + (not starting)) >= check.retries:
                raise SandboxError(f"the health check failed {failures} times: {check.command}")
            await asyncio.sleep(check.start_interval_s if starting else check.interval_s)
