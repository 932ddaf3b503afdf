"""The Docker sandbox. The tests run in a second container, which gets a copy of the agent's changes."""

import asyncio
import shlex
import signal
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

from ...configs.errors import MachineError, Outage, SandboxError
from ...configs.sandbox import SandboxConfig
from ..runtime.engines import choose_engine
from ..runtime.images.build import images_on
from ..runtime.images.source import ImageSettings, Source, verifier_source
from ..tasks.task import Artifact, Step, Task
from .container import Container, Spec, docker_errors
from .contract import REPORTS, TEST_OUTPUT_BYTES, Change, CommandResult, Exposure, Snapshot, TestRun, View
from .copies import entries, pack
from .layers import ADDED, REMOVED
from .setting import network_of, resolve_setting, starting_source, tar_command, verifier_variables
from .shell import SUPERVISOR, Shell
from .spares import spares_on
from .untrusted_tar import UntrustedTar
from .volumes import with_bundle

T = TypeVar("T")
_TRANSFER_S = 600.0
_WATCH_S = 2.0
_IDLE_WATCHES = 15
_ALWAYS_LIVE = ("tmp", "var", "run", "srv", "home")
_INTERRUPT = """cd /proc; doomed=(); for pid in [0-9]*; do ((pid > {newest} && pid != $$)) && doomed+=($pid); done
kill -{number} {shell}; kill -9 "${{doomed[@]}}"
"""
_ARCHIVE = """cd /proc; pids=([0-9]*); echo ${#pids[@]} >&2; cd /
[[ $(tar --version) == *GNU* ]] && gnu=(--format=posix --xattrs '--xattrs-include=*' --ignore-failed-read --no-unquote)
given | tar -cf - "${gnu[@]}" --numeric-owner --no-recursion --null -T -
"""


class Docker:
    def __init__(self, task: Task, config: SandboxConfig) -> None:
        self._task, self._config = task, config
        self._cleanup, self._snapshot_cleanup = ExitStack(), ExitStack()
        self._shells: dict[str, Shell] = {}
        self._fatal = ""
        self._busy = False

    async def start(self) -> None:
        self._engine = engine = choose_engine(self._config)
        engine.load += 1
        self._cleanup.callback(lambda: setattr(engine, "load", engine.load - 1))
        tag, image = await asyncio.to_thread(self._image, starting_source(self._task, self._config))
        self._setting = setting = resolve_setting(self._task, self._config, image)
        self.workdir = setting.workdir
        cpus = setting.cpus and min(setting.cpus, engine.cpus)
        limits = setting.memory_mb, setting.storage_mb, self._config.max_processes, cpus
        self._spec = Spec(tag, *limits, engine.network(setting.network))
        own = self._spec
        if self._task.bundle:
            own = await asyncio.to_thread(with_bundle, own, self._task.bundle, engine, self._config)
        self._container = await self._take(own, self._cleanup)
        if not (first := self._task.steps[0]).separate:
            spares_on(engine).keep_ready(await self._verifier_spec(first), self._config.docker.spare)
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                _add_folders(tar, "logs", "logs/agent", "logs/artifacts")
                await self._call(pack, entries(setting.copies), tar)
                self._placed = {f"/{member.name}": _stamp(member) for member in tar.getmembers()}
            await self._call(self._container.put, archive)
        if setting.workdir != image.workdir and {setting.user, first.agent.user} - {"root", None}:
            await self._call(self._container.execute, f"mkdir -p {shlex.quote(self.workdir)}", _TRANSFER_S)
        if setting.service:
            await self.run(setting.service, _TRANSFER_S)
        await self._shell(first.agent.user)
        self._cleanup.callback(asyncio.create_task(self._watch()).cancel)

    async def run(self, command: str, timeout_s: float, user: str | None = None, max_bytes: int = 0) -> CommandResult:
        if self._fatal:
            return CommandResult("", None, fatal=self._fatal)
        self._busy = True
        result = await (await self._shell(user)).run(command, timeout_s, max_bytes)
        self._busy = False
        if result.fatal and not self._fatal:
            del self._shells[user or self._setting.user]
            try:  # unlike process 1, the supervisor can be killed
                await self._shell(user)
                return CommandResult(result.output, 128 + signal.SIGKILL, shell_ended=True)
            except Outage:
                raise
            except SandboxError:
                self._fatal = result.fatal
        return CommandResult(result.output, None, fatal=self._fatal) if self._fatal else result

    async def upload(self, archive: Path) -> None:
        with archive.open("rb") as file:
            await self._call(self._container.put, file)

    async def download(self, artifacts: Sequence[Artifact], archive: Path) -> None:
        script = f'file=$(mktemp); {tar_command(artifacts, self.workdir, "$file")} && cat "$file"; rm "$file"'
        with archive.open("wb") as file:
            await self._call(self._container.execute, script, _TRANSFER_S, b"", self._bounded(file))

    async def snapshot(self) -> Snapshot:
        if self._fatal:
            raise SandboxError(self._fatal)
        self._snapshot_cleanup.close()
        return await self._call(self._snapshot, self._snapshot_cleanup.enter_context(tempfile.TemporaryFile()))

    async def run_tests(self, step: Step, view: View) -> TestRun:
        with self._snapshot_cleanup as cleanup:
            spec = await self._verifier_spec(step)
            if view.exposure > Exposure.NOTHING:
                verifier, live = await self._call(self._beside, spec, view)
                cleanup.callback(spares_on(self._engine).in_background, verifier.close)
            else:
                verifier, live = await self._take(spec, cleanup), []
            env = verifier_variables(self._setting, step, view, self._config, spec.image != self._spec.image)
            user = step.verifier.user or self._setting.user
            # The shell first, so that its user and HOME come from the image's /etc/passwd and not the agent's.
            shell = await self._open_shell(verifier, user, env, "", TEST_OUTPUT_BYTES, cleanup)
            await self._call(self._fill, verifier, step, view, live)
            command = f"( cd {shlex.quote(self.workdir)} || exit\n{(view.tests or step.tests).command} )"
            result = await shell.run(command, step.verifier.timeout_s or _TRANSFER_S)
            if result.fatal:
                raise SandboxError(result.fatal)
            logs: dict[str, bytes] = {}
            for name in REPORTS:
                path = f"/logs/verifier/{name}"
                read = await shell.run(f"[ -f {path} ] && [ ! -L {path} ] && cat {path}", _TRANSFER_S)
                logs |= {name: read.output.encode()} if read.exit_code == 0 else {}
            return TestRun(result.output, result.exit_code, logs)

    async def stop(self) -> None:
        self._snapshot_cleanup.close()
        self._cleanup.close()

    async def _call(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._engine.calls, work, *arguments)
        except Outage:
            self._engine.cool_down()
            raise

    def _image(self, source: Source) -> tuple[str, ImageSettings]:
        images = images_on(self._engine, self._config)
        try:
            with docker_errors():
                self._engine.api.ping()
                built = images.obtain(source, self._task.environment.build_timeout_s)
                config = self._engine.api.inspect_image(built.tag)["Config"] or {}
        except Outage as error:
            self._engine.cool_down()
            if choose_engine(self._config).cools_until > time.monotonic():  # or every episode would be an error
                raise MachineError(f"{error}\nStart Docker again, then repeat the command.") from error
            raise
        return (images.without_volumes(built) if config.get("Volumes") else built).tag, ImageSettings.read(config)

    async def _verifier_spec(self, step: Step) -> Spec:
        source = verifier_source(self._task.environment, step)
        tag = (await asyncio.to_thread(self._image, source))[0] if source.installs else self._spec.image
        network = self._engine.network(network_of(step.verifier, self._config.network.verifier))
        return replace(self._spec, image=tag, network=network)

    async def _take(self, spec: Spec, cleanup: ExitStack) -> Container:
        container = await self._call(spares_on(self._engine).take, spec, self._config.docker.spare)
        cleanup.callback(spares_on(self._engine).in_background, container.close)
        return container

    async def _shell(self, user: str | None) -> Shell:
        user = user or self._setting.user
        if user not in self._shells:
            enter = "mkdir -p {0} 2>/dev/null; cd {0}\n".format(shlex.quote(self.workdir))
            env, limit = self._setting.env, self._config.max_output_bytes
            self._shells[user] = await self._open_shell(self._container, user, env, enter, limit, self._cleanup)
        return self._shells[user]

    async def _open_shell(
        self, container: Container, user: str, env: Mapping[str, str], enter: str, max_bytes: int, cleanup: ExitStack
    ) -> Shell:
        async def write(data: bytes) -> None:
            if len(data) < 1 << 15:
                stream.write(data)
            else:
                await asyncio.to_thread(stream.write, data)

        async def interrupt(shell: int, number: signal.Signals, newest: int) -> None:
            await self._call(container.execute, _INTERRUPT.format(shell=shell, number=int(number), newest=newest), 30)

        def read() -> None:
            stream.read(shell.feed, shell.feed)
            shell.feed(b"")
            stream.close()

        stream = await self._call(container.open, enter + SUPERVISOR, user, env)
        cleanup.callback(stream.end)
        shell = Shell(write, interrupt, max_bytes)
        threading.Thread(target=read, name="docker-shell", daemon=True).start()
        await shell.attach()
        return shell

    async def _watch(self) -> None:
        """Most storage drivers cannot limit a container's disk, so it is measured: often while a command runs."""
        waited = 0
        while not self._fatal:
            await asyncio.sleep(_WATCH_S)
            if self._busy or (waited := (waited + 1) % _IDLE_WATCHES) == 0:
                with suppress(SandboxError):
                    if await self._call(self._container.size_mb) > self._setting.storage_mb:
                        self._fatal = f"its files exceed the limit of {self._setting.storage_mb} MB"
        spares_on(self._engine).in_background(self._container.close)

    def _bounded(self, file: IO[bytes]) -> Callable[[bytes], None]:
        def write(data: bytes) -> None:
            if file.tell() > 2 * (self._setting.storage_mb << 20):  # headers take room too
                raise SandboxError(f"the files exceed the limit of {self._setting.storage_mb} MB")
            file.write(data)

        return write

    def _snapshot(self, archive: IO[bytes]) -> Snapshot:
        diff = self._container.diff()
        present = sorted(path for path, kind in diff.items() if kind != REMOVED)
        names = "".join(f".{path}\0" for path in present).encode(errors="replace")
        said = self._container.execute(_ARCHIVE, _TRANSFER_S, names, self._bounded(archive)).split()
        self._changed_files = UntrustedTar(archive, self._setting.storage_mb, set(present))
        self._removed = [path for path, kind in diff.items() if kind == REMOVED]
        changes = [Change(path, "removed") for path in (*self._removed, *(self._placed.keys() - diff.keys()))]
        for path, member in self._changed_files.members.items():
            if self._placed.get(path) != _stamp(member):
                link = member.linkname if member.issym() else None
                added = diff[path] == ADDED and path not in self._placed
                changes.append(Change(path, "added" if added else "changed", member.isdir(), link, member.size))
        # Process 1 and the one that counted, and two for each shell.
        running = max(0, int(said[0]) - 2 - 2 * len(self._shells)) if said and said[0].isdecimal() else 0
        return Snapshot(changes, running, self.workdir, self._setting.env, self._changed_files.read)

    def _beside(self, spec: Spec, view: View) -> tuple[Container, list[str]]:
        """A container that shares with the agent's what the view allows, and its live folders."""
        agent = f"container:{self._container.id}"
        names = {*_ALWAYS_LIVE, *(path.split("/")[1] for path in (*self._changed_files.members, self.workdir))} - {""}
        spec = replace(spec, network=agent, pid_mode=agent if view.exposure == Exposure.ALL else None)
        with self._container.folders(sorted(name for name in names if view.shares(name, self.workdir))) as binds:
            return Container(self._engine.api, replace(spec, binds=binds)), [inside for _, inside in binds]

    def _fill(self, verifier: Container, step: Step, view: View, live: list[str]) -> None:
        members, is_live = self._changed_files.members, View(frozenset(live)).hides
        if removed := [path for path in self._removed if not view.hides(path) and not is_live(path)]:
            names = "".join(f"{path}\0" for path in removed).encode(errors="replace")
            verifier.execute("given | xargs -0 rm -rf --", _TRANSFER_S, names)
        # What seems unchanged comes from the task, so that a change behind a forged size and time has no effect.
        same = {path for path, member in members.items() if member.isreg() and self._placed.get(path) == _stamp(member)}
        own = (entry for entry in entries(self._setting.copies) if entry.path in same or view.hides(entry.path))
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                self._changed_files.copy_to(tar, lambda path: path in same or view.hides(path) or is_live(path))
                pack((entry for entry in own if not is_live(entry.path)), tar)
                _add_folders(tar, "logs", "logs/verifier")
                pack(entries((view.tests or step.tests).copies, as_scripts=True), tar)
            verifier.put(archive)


def _stamp(member: tarfile.TarInfo) -> object:
    """Tells whether a file that termrise placed has changed."""
    if not member.isreg():
        return member.type, member.linkname
    return member.size, member.mtime, member.mode & 0o7777, member.uid, member.gid


def _add_folders(tar: tarfile.TarFile, *names: str) -> None:
    for name in names:
        member = tarfile.TarInfo(name)
        member.type, member.mode = tarfile.DIRTYPE, 0o777
        tar.addfile(member)
