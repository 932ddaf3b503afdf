"""The embedded sandbox: a private folder as the root, under the host's read-only programs."""

import asyncio
import json
import os
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from ...configs.errors import UserError
from ...configs.schema import Sandbox as SandboxConfig
from ..tasks.task import Copy, Task
from . import files, mounts, scratch, variables
from .contract import VERIFIER_FOLDERS, Change, CommandResult, SandboxError, TestRun
from .output import Output
from .processes import Processes
from .shell import Shell

_SUPERVISOR = (Path(__file__).parent / "supervisor.sh").read_text()
_RESERVED = (*mounts.SYSTEM_FOLDERS, *VERIFIER_FOLDERS)
_WATCH_S = 1.0
_TEST_OUTPUT_BYTES = 1 << 18


class Bubblewrap:
    def __init__(self, task: Task, config: SandboxConfig, fixed_dates: bool = False) -> None:
        self._task, self._config, self._fixed_dates = task, config, fixed_dates
        self._memory_mb = task.memory_mb or config.memory_mb
        self._storage_mb = task.storage_mb or config.storage_mb
        self._limits = mounts.limits(config.max_processes, self._memory_mb, self._storage_mb)
        self._cleanup = AsyncExitStack()
        self._fatal = ""
        self._busy = self._unmeasured = False

    async def start(self) -> None:
        self._refuse_unsupported()
        self._env = variables.DEFAULTS | variables.expand(self._task.env, self._config.pass_env)
        self._env |= variables.FIXED_DATES if self._fixed_dates else {}
        self._folder = scratch.new_folder()
        self._cleanup.push_async_callback(asyncio.to_thread, scratch.remove, self._folder)
        self._root = self._folder / "root"
        try:
            await asyncio.to_thread(self._lay_out)
            await self._launch()
        except OSError as error:
            raise SandboxError(str(error)) from error

    async def run(self, command: str, timeout_s: float) -> CommandResult:
        if self._fatal:
            return CommandResult("", None, fatal=self._fatal)
        self._busy = self._unmeasured = True
        result = await self._shell.run(command, timeout_s, self._processes)
        self._busy = False
        self._fatal = self._fatal or result.fatal
        return CommandResult(result.output, None, fatal=self._fatal) if self._fatal else result

    async def upload(self, folder: Path, destination: str) -> None:
        staged = self._folder / "upload"
        files.place([Copy(folder, "/")], staged, as_scripts=True)
        scratch.give_away(staged)
        staged.rename(self._root / Path(destination).name)

    async def run_tests(self) -> TestRun:
        folder = scratch.new_folder()
        try:
            changes = await asyncio.to_thread(self._lay_out_tests, folder)
            with ExitStack() as stack:
                output = Output(_TEST_OUTPUT_BYTES)
                stack.callback(output.close)
                arguments, descriptors = self._test_command(folder, stack)
                process = await _spawn(arguments, DEVNULL, output.write_fd, output.write_fd, descriptors)
                try:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), self._task.verifier_timeout_s)
                    timed_out = process.returncode is None
                finally:
                    await _kill(process)
                return TestRun(changes, output.take(), files.read_logs(folder / "logs/verifier"), timed_out)
        except OSError as error:
            raise SandboxError(str(error)) from error
        finally:
            await asyncio.to_thread(scratch.remove, folder)

    async def stop(self) -> None:
        await self._cleanup.aclose()

    def _refuse_unsupported(self) -> None:
        task = self._task
        paths = [task.workdir, *(copy.destination for copy in task.copies)]
        paths += [f"/{e.name}" for c in task.copies if c.destination == "/" for e in c.source.glob("*")]
        needs = [*task.needs, *(f"files at {path}" for path in paths if path.split("/")[1] in _RESERVED)]
        if needs:
            raise UserError(
                f"{task.path}: needs {' and '.join(needs)}, which the bubblewrap sandbox cannot give; "
                "it runs tasks whose Dockerfile has only FROM, WORKDIR, COPY and ENV"
            )

    def _lay_out(self) -> None:
        for folder in ("shm", "root/tmp", "root/root", "root/logs/artifacts", f"root{self._task.workdir}"):
            (self._folder / folder).mkdir(parents=True, exist_ok=True)
        files.place(self._task.copies, self._root)
        scratch.give_away(self._folder)
        self._before = files.stamps(self._root)

    async def _launch(self) -> None:
        output = Output(self._config.max_output_bytes)
        self._cleanup.callback(output.close)
        info_read, info_write = os.pipe()
        with open(info_read, "rb") as info:
            try:
                arguments = mounts.bwrap(self._root, self._folder / "shm", self._task.workdir, self._env)
                arguments += ["--unshare-net", "--info-fd", str(info_write)]
                arguments += ["/bin/bash", "-c", self._limits + _SUPERVISOR]
                process = await _spawn(arguments, PIPE, output.write_fd, PIPE, [info_write])
            finally:
                os.close(info_write)
            self._cleanup.push_async_callback(_kill, process)
            self._shell = Shell(process, output)
            await self._shell.attach()
            self._host_pid = json.load(info)["child-pid"]
        self._processes = Processes(self._host_pid)
        self._cleanup.callback(self._processes.close)
        self._cleanup.push_async_callback(self._end_processes, process)
        self._cleanup.callback(asyncio.create_task(self._watch()).cancel)

    async def _end_processes(self, process: asyncio.subprocess.Process) -> None:
        """bwrap returns only when all under process 1 are gone, so nothing writes to the folder afterwards."""
        self._processes.send(1, signal.SIGKILL)
        await process.wait()

    async def _watch(self) -> None:
        """Holds the totals that no per-process limit can."""
        while not self._fatal:
            await asyncio.sleep(_WATCH_S)
            if not self._unmeasured:  # most sandboxes are waiting for the sampler, with only their two shells
                continue
            try:
                self._unmeasured = self._busy or len(self._processes.pids()) > 2
                if self._processes.memory_mb() > self._memory_mb:
                    self._fatal = f"its processes exceed the memory limit of {self._memory_mb} MB"
                elif await asyncio.to_thread(files.size_mb, self._folder) > self._storage_mb:
                    self._fatal = f"its files exceed the limit of {self._storage_mb} MB"
            except (SandboxError, OSError) as error:
                self._fatal = str(error)
        self._processes.send(1, signal.SIGKILL)

    def _lay_out_tests(self, folder: Path) -> tuple[Change, ...]:
        root = folder / "root"
        changes = files.snapshot(self._root, root, self._before, self._storage_mb)
        for name in _RESERVED:  # whatever the agent put at these paths is not the verifier's
            if os.path.lexists(root / name):
                (root / name).rename(folder / f"replaced-{name}")
        for name in ("shm", "logs/verifier", "logs/home"):
            (folder / name).mkdir(parents=True)
        artifacts = folder / "replaced-logs/artifacts"  # Harbor's folder for the agent's output
        if not artifacts.parent.is_symlink() and not artifacts.is_symlink() and artifacts.is_dir():
            artifacts.rename(folder / "logs/artifacts")
        files.place([Copy(self._task.tests, "/tests")], folder, as_scripts=True)
        scratch.give_away(folder)
        return changes

    def _test_command(self, folder: Path, stack: ExitStack) -> tuple[list[str], list[int]]:
        env = self._env | {"HOME": "/logs/home"} | variables.expand(self._task.verifier_env, self._config.pass_env)
        arguments = mounts.bwrap(folder / "root", folder / "shm", "/", env)
        descriptors = []
        if not self._fatal and self._processes.serving():
            # A server and its tests must share a network and the live files. Processes stay apart.
            enter = [mounts.program("nsenter"), f"--target={self._host_pid}", "--user", "--net"]
            arguments = [*enter, "--preserve-credentials", *arguments]
            for name in sorted(set(os.listdir(folder / "root")) - set(_RESERVED)):
                with suppress(OSError):  # not a folder: the snapshot has it
                    descriptors.append(os.open(self._root / name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW))
                    stack.callback(os.close, descriptors[-1])
                    arguments += ["--bind-fd", str(descriptors[-1]), f"/{name}"]
        else:
            arguments += ["--unshare-net"]
        for name in VERIFIER_FOLDERS:
            arguments += ["--bind", str(folder / name), f"/{name}"]
        script = self._limits + 'cd "$1" && /tests/test.sh; exit'
        return [*arguments, "/bin/bash", "-c", script, "bash", self._task.workdir], descriptors


async def _spawn(
    arguments: list[str], stdin: int, stdout: int, stderr: int, descriptors: Sequence[int]
) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *mounts.as_sandbox_user(),
        *arguments,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=descriptors,
        env={},
        cwd="/",
        start_new_session=True,
    )


async def _kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    await process.wait()
    if process.stdin:
        process.stdin.close()
