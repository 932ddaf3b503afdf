"""The embedded sandbox: a private folder as the root, over a prepared image or under the host's read-only programs."""

import asyncio
import json
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from ...configs.errors import Outage, SandboxError
from ...configs.harness import HarnessConfig
from ...configs.sandbox import SandboxConfig
from ..runtime import scratch
from ..runtime.bundles import MOUNT, install_bundle
from ..runtime.images.source import Source, verifier_source
from ..runtime.images.store import Store
from ..runtime.images.unpack import unpacked, unpacked_bundle
from ..tasks.task import Artifact, Step, Task
from . import files, mounts
from .choice import prepared
from .contract import READ_BYTES, REPORTS, TEST_OUTPUT_BYTES, CommandResult, Exposure, Snapshot, TestRun, View, failure
from .copies import entries, place
from .group import ProcessGroup
from .output import Output, Pipe
from .processes import Processes
from .setting import network_of, resolve_setting, starting_source, tar_command, verifier_variables
from .shell import SUPERVISOR, Shell

_WATCH_S = 1.0
_TRANSFER_S = 600.0
_TRANSFER = ".termrise.tar"  # in /dev/shm, which both sides can reach


class Bubblewrap:
    def __init__(self, task: Task, config: SandboxConfig) -> None:
        self._task, self._config, self._store = task, config, Store(config)
        self._cleanup = AsyncExitStack()
        self._fatal = ""
        self._busy = self._unmeasured = False
        self._lower: Path | None = None
        self._copy: Path | None = None

    async def start(self) -> None:
        source = starting_source(self._task, self._config)
        image = self._store.find(source) if prepared(self._task, self._config) else None
        self._setting = setting = resolve_setting(self._task, self._config, image.settings if image else None)
        self.workdir, self._online = setting.workdir, setting.network != "none"
        self._limits = mounts.limits(self._config.max_processes, setting.memory_mb, setting.storage_mb)
        try:
            self._lower = await asyncio.to_thread(self._unpacked, source) if image else None
            harness = self._task.bundle
            self._bundle = await asyncio.to_thread(self._unpacked_bundle, harness) if harness else None
            self._folder = scratch.new_folder()
            self._cleanup.push_async_callback(asyncio.to_thread, scratch.remove, self._folder)
            self._cleanup.push_async_callback(self._drop_snapshot)
            await asyncio.to_thread(self._lay_out)
            await self._launch()
        except OSError as error:
            raise failure(str(error), error) from error
        if setting.service:
            await self.run(setting.service, _TRANSFER_S)

    async def run(self, command: str, timeout_s: float, user: str | None = None, max_bytes: int = 0) -> CommandResult:
        if self._fatal:
            return CommandResult("", None, fatal=self._fatal)
        self._busy = self._unmeasured = True
        result = await self._shell.run(command, timeout_s, max_bytes)
        self._busy = False
        self._fatal = self._fatal or result.fatal
        return CommandResult(result.output, None, fatal=self._fatal) if self._fatal else result

    async def upload(self, archive: Path) -> None:
        """The sandbox's own tar writes the files, so that no link which the agent made is followed outside."""
        staged = self._folder / _TRANSFER
        await asyncio.to_thread(shutil.copyfile, archive, staged)
        scratch.chown_to_sandbox_user(staged)
        staged.replace(self._folder / "shm" / _TRANSFER)
        await self._transfer(
            f"(tar -xpf /dev/shm/{_TRANSFER} -C / --keep-directory-symlink && rm /dev/shm/{_TRANSFER})"
        )

    async def download(self, artifacts: Sequence[Artifact], archive: Path) -> None:
        await self._transfer(tar_command(artifacts, self.workdir, f"/dev/shm/{_TRANSFER}"))
        content = await asyncio.to_thread(
            files.read_file, self._folder / "shm" / _TRANSFER, self._setting.storage_mb << 20
        )
        files.discard(self._folder / "shm", _TRANSFER)
        await asyncio.to_thread(archive.write_bytes, content or b"")

    async def snapshot(self) -> Snapshot:
        await self._drop_snapshot()
        self._copy = scratch.new_folder()
        root = self._copy / "root"
        arguments = self._folder / "root", root, self._before, self._setting.storage_mb, self._lower
        changes = await asyncio.to_thread(files.snapshot, *arguments)
        changes = [change for change in changes if change.path.split("/")[1] not in self._mounted]

        def read(path: str) -> bytes | None:
            return files.read_file(Path(f"{root}{path}"), READ_BYTES)

        return Snapshot(changes, self._running(), self.workdir, self._setting.env, read)

    async def run_tests(self, step: Step, view: View) -> TestRun:
        folder = self._copy
        assert folder
        try:
            source = verifier_source(self._task.environment, step)
            cached = bool(self._lower and source.installs)
            lower = await asyncio.to_thread(self._unpacked, source) if cached else self._lower
            await asyncio.to_thread(self._lay_out_tests, folder, lower, step, view)
            with ExitStack() as stack:
                output = Output(TEST_OUTPUT_BYTES)
                stack.callback((pipe := Pipe(output.feed)).close)
                arguments, descriptors = self._test_command(folder, lower, step, view, cached, stack)
                process, exit_code = self._spawn(arguments, DEVNULL, pipe, descriptors), None
                try:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(step.verifier.timeout_s):
                            exit_code = await process.wait()
                finally:
                    await process.kill()
                pipe.drain()
            logs = {name: files.read_file(folder / "reports" / name, TEST_OUTPUT_BYTES) for name in REPORTS}
            return TestRun(output.take(), exit_code, {name: log for name, log in logs.items() if log is not None})
        except OSError as error:
            raise failure(str(error), error) from error
        finally:
            await self._drop_snapshot()

    async def stop(self) -> None:
        await self._cleanup.aclose()

    @property
    def _mounted(self) -> tuple[str, ...]:
        """The top-level names at which the verifier sees nothing of the agent's."""
        return ("proc", "dev") if self._lower else mounts.SYSTEM_FOLDERS

    def _unpacked(self, source: Source) -> Path:
        if (image := self._store.find(source)) is None:
            raise SandboxError(f"its image is no longer in {self._store.folder}")
        return unpacked(image, self._store)

    def _unpacked_bundle(self, harness: HarnessConfig) -> Path:
        return unpacked_bundle(install_bundle(harness, self._config))

    def _lay_out(self) -> None:
        root = self._folder / "root"
        for name in ("shm", "root/logs/artifacts", *(("work", "merged") if self._lower else ("root/tmp", "root/root"))):
            (self._folder / name).mkdir(parents=True)
        if self._lower:
            mounts.write_settings(root, self._lower, self._online)
        if not (self._lower and os.path.lexists(f"{self._lower}{self.workdir}")):
            Path(f"{root}{self.workdir}").mkdir(parents=True, exist_ok=True)
        place(entries(self._setting.copies), root, self._lower)
        scratch.chown_to_sandbox_user(self._folder)
        self._before = files.stamps(root)

    async def _launch(self) -> None:
        async def write(data: bytes) -> None:
            stdin.write(data)

        self._shell = Shell(write, self._interrupt, self._config.max_output_bytes)
        self._cleanup.callback((pipe := Pipe(self._shell.feed)).close)
        with ExitStack() as stack:
            infos = [os.pipe() for _ in range(2 if self._lower else 1)]
            readers = [stack.enter_context(open(read, "rb")) for read, _ in infos]
            try:
                root = ["--bind", str(self._folder / ("merged" if self._lower else "root")), "/"]
                env, image = self._setting.env, bool(self._lower)
                under_dev = ["--ro-bind", str(self._bundle), MOUNT] if self._bundle else []
                arguments = mounts.bwrap(root, self._folder, self.workdir, env, image, self._online, under_dev)
                arguments += [*([] if self._online else ["--unshare-net"]), "--info-fd", str(infos[0][1])]
                arguments += ["/bin/bash", "-c", self._limits + SUPERVISOR]
                if self._lower:
                    outer = mounts.outer_bwrap(self._lower, self._folder)
                    arguments = [*outer, "--info-fd", str(infos[1][1]), *arguments]
                process = self._spawn(arguments, PIPE, pipe, [written for _, written in infos])
            finally:
                for _, written in infos:
                    os.close(written)
            self._cleanup.push_async_callback(process.kill)
            stdin = await process.open_input()
            await self._shell.attach()
            self._host_pid, *self._outer_pids = (json.load(reader)["child-pid"] for reader in readers)
        self._processes = Processes(self._host_pid)
        self._cleanup.callback(self._processes.close)
        self._cleanup.push_async_callback(self._end_processes, process)
        self._cleanup.callback(asyncio.create_task(self._watch()).cancel)

    def _spawn(self, arguments: list[str], stdin: int, output: Pipe, descriptors: list[int]) -> ProcessGroup:
        command = [*mounts.as_sandbox_user(), *mounts.on_cpus(self._setting.cpus), *arguments]
        return ProcessGroup(command, stdin, output, descriptors)

    async def _interrupt(self, shell: int, number: signal.Signals, newest: int) -> None:
        doomed = [pid for pid in self._processes.pids() if pid > newest]
        self._processes.send(shell, number)
        for pid in doomed:
            self._processes.send(pid, signal.SIGKILL)

    async def _end_processes(self, process: ProcessGroup) -> None:
        """bwrap returns only when all under process 1 are gone, so nothing writes to the folder afterwards."""
        self._processes.send(1, signal.SIGKILL)
        await process.wait()

    def _running(self) -> int:
        return 0 if self._fatal else max(0, len(self._processes.pids()) - 2)

    async def _watch(self) -> None:
        """Holds the totals that no per-process limit can."""
        memory_mb, storage_mb = self._setting.memory_mb, self._setting.storage_mb
        while not self._fatal:
            await asyncio.sleep(_WATCH_S)
            if not self._unmeasured:  # most sandboxes are waiting for the sampler, with only their two shells
                continue
            try:
                self._unmeasured = self._busy or self._running() > 0
                if self._processes.memory_mb() > memory_mb:
                    self._fatal = f"its processes exceed the memory limit of {memory_mb} MB"
                elif await asyncio.to_thread(files.size_mb, self._folder) > storage_mb:
                    self._fatal = f"its files exceed the limit of {storage_mb} MB"
            except SandboxError as error:
                self._fatal = str(error)
            except OSError as error:  # what the host lacks now, the next measurement may have
                self._fatal = "" if isinstance(failure(str(error), error), Outage) else str(error)
                self._unmeasured = True
        self._processes.send(1, signal.SIGKILL)

    async def _transfer(self, command: str) -> None:
        result = await self.run(command, _TRANSFER_S)
        if result.exit_code != 0:
            raise SandboxError(f"files cannot be copied: {result.fatal or result.output.strip()[-300:]}")

    async def _drop_snapshot(self) -> None:
        if folder := self._copy:
            self._copy = None
            await asyncio.to_thread(scratch.remove, folder)

    def _lay_out_tests(self, folder: Path, lower: Path | None, step: Step, view: View) -> None:
        root = folder / "root"
        for path in (*view.withheld, *self._mounted):
            files.discard(root, path)
        if view.withheld:
            place((entry for entry in entries(self._setting.copies) if view.hides(entry.path)), root, lower)
        place(entries((view.tests or step.tests).copies, as_scripts=True), root, lower)
        for name in ("shm", "reports", "work"):
            (folder / name).mkdir()
        scratch.chown_to_sandbox_user(folder)

    def _test_command(
        self, folder: Path, lower: Path | None, step: Step, view: View, cached: bool, stack: ExitStack
    ) -> tuple[list[str], list[int]]:
        env = verifier_variables(self._setting, step, view, self._config, cached)
        online = network_of(step.verifier, self._config.network.verifier) != "none"
        root = mounts.overlay(lower, folder, "/") if lower else ["--bind", str(folder / "root"), "/"]
        arguments = mounts.bwrap(root, folder, "/", env, bool(lower), online)
        if online and lower:
            arguments += ["--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        descriptors = []
        if view.exposure > Exposure.NOTHING and self._running():
            enter = [mounts.program("nsenter"), "--preserve-credentials", "--user"]
            arguments = [*enter, f"--target={self._host_pid}", *([] if self._online else ["--net"]), *arguments]
            live = self._folder / "root"
            for pid in self._outer_pids:
                arguments = [*enter, f"--target={pid}", "--mount", *arguments]
                live = Path(f"/proc/{pid}/root{self._folder}/merged")
            for name in sorted(name for name in os.listdir(live) if view.shares(name, self.workdir)):
                with suppress(OSError):  # not a folder: the snapshot has it
                    descriptors.append(os.open(live / name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW))
                    stack.callback(os.close, descriptors[-1])
                    arguments += ["--bind-fd", str(descriptors[-1]), f"/{name}"]
        elif not online:
            arguments += ["--unshare-net"]
        arguments += ["--bind", str(folder / "reports"), "/logs/verifier"]
        script = f'{self._limits}cd "$1" || exit\n{(view.tests or step.tests).command}\nexit'
        return [*arguments, "/bin/bash", "-c", script, "bash", self.workdir], descriptors
