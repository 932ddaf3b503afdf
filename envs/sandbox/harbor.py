"""Any Harbor environment as a sandbox. It has one file system and one set of processes, so the tests run in place."""

import asyncio
import base64
import shlex
import tarfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...configs.errors import SandboxError, UserError
from ...configs.sandbox import SandboxConfig
from ..runtime import scratch
from ..runtime.images.source import ImageSettings
from ..tasks.task import Artifact, Copy, Step, Task
from .contract import READ_BYTES, REPORTS, TEST_OUTPUT_BYTES, Change, CommandResult, Exposure, Snapshot, TestRun, View
from .copies import entries, pack
from .harbor_setup import create_environment, network_by_compose, network_policy
from .output import with_gap
from .setting import resolve_setting, tar_command, verifier_variables

MISSING_PROTECTIONS = (
    "the tests run in the agent's own sandbox, so the agent can see what they leave behind",
    "the agent's changes are listed by programs that it can replace, and its removals are not listed",
    "a change to one of the verifier's programs cannot be undone, so it fails the episode, even if it is honest",
    "a server that the task needs can see and write the verifier's folders",
    "nothing that the verifier installs is cached, so it needs sandbox.network.verifier",
    "processes and disk are limited only as the provider does, and a compose file runs with all that it asks for",
    "a sandbox can outlive a killed termrise",
)
_SHELL = (Path(__file__).parent / "remote_shell.sh").read_text()
_OURS = "/tmp/.termrise"
_TRANSFER_S = 600
_INLINE_BYTES = 1 << 15
_SETTINGS_FILES = (".pth", ".toml", ".cfg", ".ini", "entry_points.txt")
_FIND = f"find / -xdev -mindepth 1 -path {_OURS} -prune -o"
_NEWEST = "read -r _ _ _ _ newest </proc/loadavg"
# Lists the agent's processes: those newer than the start, without the ones that run this script. It starts no
# program, since one that was still ending would be listed and stopped, and the script's output would never close.
_AGENTS = f"""first=$(<{_OURS}/first-pid); ours=" "; pid=$$
while ((pid > 1)) && read -r stat </proc/$pid/stat; do ours+="$pid "; pid=${{stat##*) ? }}; pid=${{pid%% *}}; done
pids=(); for pid in /proc/[0-9]*; do
  pid=${{pid##*/}}; ((pid > first)) && [[ $ours != *" $pid "* && -e /proc/$pid/exe ]] && pids+=($pid)
done
"""


class Harbor:
    def __init__(self, task: Task, config: SandboxConfig) -> None:
        self._task, self._config = task, config
        self._cleanup = AsyncExitStack()
        self._changes: dict[str, Change] = {}
        self._users: dict[str | None, int] = {}

    async def start(self) -> None:
        self._folder = scratch.new_folder()
        self._cleanup.callback(scratch.remove, self._folder)
        with _harbor_errors():
            self._environment: Any = create_environment(self._task, self._config, self._folder)
            self._cleanup.push_async_callback(self._delete)
            async with asyncio.timeout(self._task.environment.build_timeout_s):
                await self._environment.start(force_build=False)
        workdir, path = (await self._exec('pwd; echo "$PATH"', user=None)).splitlines()[-2:]
        self._setting = resolve_setting(self._task, self._config, ImageSettings({"PATH": path}, workdir))
        self.workdir = self._setting.workdir
        folders = f"mkdir -p {_OURS} {shlex.quote(self.workdir)} /logs/artifacts; chmod 1777 {_OURS} /logs/artifacts"
        await self._exec(f"{folders}; rm -rf /logs/verifier")
        await self._put(self._setting.copies, as_scripts=False)
        await self._exec(
            f"{_FIND} -print >{_OURS}/shipped; touch {_OURS}/stamp; {_NEWEST}; echo $newest >{_OURS}/first-pid"
        )

    async def run(self, command: str, timeout_s: float, user: str | None = None, max_bytes: int = 0) -> CommandResult:
        folder = f"{_OURS}/shell-{self._users.setdefault(user, len(self._users))}"
        data = command.replace("\0", "").encode(errors="replace")
        half = ((max_bytes or self._config.max_output_bytes) + 1) // 2
        try:
            if len(data) < _INLINE_BYTES:
                source = f"base64 -d <<<'{base64.b64encode(data).decode()}'"
            else:
                (self._folder / "command").write_bytes(data)
                source = f"cat {await self._send(self._folder / 'command')}"
            script = (
                f"folder={folder} tenths={round(timeout_s * 10)} half={half} blocks={self._setting.storage_mb << 10}"
            )
            script += f"\nmkdir -p $folder; {source} >$folder/command; cd {shlex.quote(self.workdir)}\n{_SHELL}"
            printed = await self._exec(script, user, self._setting.env, timeout_s + _TRANSFER_S)
            report, _, encoded = printed.partition("\n")
            kind, exit_code, timed_out, size = report.split()
            kept = base64.b64decode(encoded)
            output = with_gap(kept[:half], max(0, int(size) - 2 * half), kept[half:])
        except (SandboxError, ValueError) as error:
            return CommandResult(
                "", None, fatal=str(error) if isinstance(error, SandboxError) else "its shell is broken"
            )
        return CommandResult(output, None if timed_out == "1" else int(exit_code), timed_out == "1", kind == "ended")

    async def upload(self, archive: Path) -> None:
        there = await self._send(archive)
        await self._exec(f"tar -xpf {there} -C / --keep-directory-symlink && rm {there}")

    async def download(self, artifacts: Sequence[Artifact], archive: Path) -> None:
        await self._exec(tar_command(artifacts, self.workdir, f"{_OURS}/out.tar"))
        with _harbor_errors():
            await self._environment.download_file(f"{_OURS}/out.tar", archive)
        if archive.is_symlink():
            archive.unlink()
            raise SandboxError("its archive is a link")

    async def snapshot(self) -> Snapshot:
        """The agent's processes stay stopped from here until the tests are over, unless these need them."""
        script = f"""{_AGENTS}echo "${{pids[*]}}" >{_OURS}/stopped; kill -STOP "${{pids[@]}}" 2>/dev/null
echo ${{#pids[@]}}
{_FIND} -cnewer {_OURS}/stamp -printf '%y\\0%s\\0%p\\0%l\\0' | base64 -w0; echo
{_FIND} -cnewer {_OURS}/stamp -print | grep -axFf - {_OURS}/shipped | base64 -w0; echo; echo end"""
        try:
            count, *encoded, _ = (await self._exec(script)).strip().split("\n")
            listing, shipped = (base64.b64decode(text).decode(errors="replace") for text in encoded)
            fields, known = listing.split("\0"), set(shipped.split("\n"))
            for kind, size, path, link in zip(*(fields[at:-1:4] for at in range(4)), strict=True):
                change = Change(path, "changed" if path in known else "added", kind == "d", link or None, int(size))
                self._changes[f"/{path.lstrip('/')}"] = change
            running = max(0, int(count) - 2 * len(self._users))
        except ValueError:
            raise SandboxError("its changes cannot be listed") from None
        texts = await self._read([path for path in self._changes if path.endswith(_SETTINGS_FILES)][:100], READ_BYTES)
        return Snapshot(list(self._changes.values()), running, self.workdir, self._setting.env, texts.get)

    async def run_tests(self, step: Step, view: View) -> TestRun:
        resume = f"kill -CONT $(<{_OURS}/stopped) 2>/dev/null; true"
        hidden = [change for path, change in self._changes.items() if view.hides(path) and not change.folder]
        hidden = [change for change in hidden if "/__pycache__/" not in change.path or change.kind == "added"]
        if altered := [c.path for c in hidden if c.kind == "changed" and not c.path.startswith(("/tests/", "/logs/"))]:
            await self._exec(resume)
            return TestRun("", None, {}, unprotected=altered[0])
        (self._folder / "hidden").write_text("".join(f".{change.path}\0" for change in hidden), errors="replace")
        names = await self._send(self._folder / "hidden") if hidden else "/dev/null"
        wipe = "rm -rf /logs/verifier /logs/guard" + (" /tests" if step.tests.copies else "")
        aside = f"tar -cf {_OURS}/aside.tar --ignore-failed-read --remove-files --null -T {names} 2>/dev/null"
        await self._exec(f"cd /; {aside}; {wipe}; mkdir -p -m 777 /logs/verifier")
        await self._put((view.tests or step.tests).copies, as_scripts=True)
        if view.exposure > Exposure.NOTHING:
            await self._exec(resume)
        await self._switch_network(network_policy(step.verifier, self._config.network.verifier))
        try:
            env = verifier_variables(self._setting, step, view, self._config, cached=False)
            tests = shlex.quote(f"cd {shlex.quote(self.workdir)} || exit\n{(view.tests or step.tests).command}")
            timeout_s = step.verifier.timeout_s or _TRANSFER_S
            script = f"timeout -s KILL {timeout_s} bash -c {tests} </dev/null >/logs/verifier/output 2>&1; echo $?"
            exit_code = (
                await self._exec(f"{{ {script}; }} 2>/dev/null", step.verifier.user, env, timeout_s + 60)
            ).strip()
            logs = await self._read(
                [f"/logs/verifier/{name}" for name in (*REPORTS, "output")], TEST_OUTPUT_BYTES, True
            )
        finally:
            await self._switch_network(network_policy(step.agent, self._config.network.agent))
            await self._exec(f"cd /; {wipe}; tar -xpf {_OURS}/aside.tar; touch {_OURS}/stamp; {resume}")
        logs = {Path(path).name: content for path, content in logs.items()}
        finished = exit_code.isdecimal() and exit_code != "137"
        return TestRun(logs.pop("output", b"").decode(errors="replace"), int(exit_code) if finished else None, logs)

    async def stop(self) -> None:
        await self._cleanup.aclose()

    async def _delete(self) -> None:
        with suppress(SandboxError), _harbor_errors():
            await self._environment.stop(delete=True)

    async def _exec(
        self,
        script: str,
        user: str | None = "root",
        env: Mapping[str, str] | None = None,
        timeout_s: float = _TRANSFER_S,
    ) -> str:
        # Variables go on the command line, since providers differ in which names they take.
        command = shlex.join(["env", *(f"{name}={value}" for name, value in (env or {}).items()), "bash", "-c", script])
        with _harbor_errors():
            result = await self._environment.exec(f"exec {command}", timeout_sec=int(timeout_s) + 1, user=user)
        if result.return_code:
            raise SandboxError(f"{result.stdout or ''}{result.stderr or ''}".strip()[-300:] or "the sandbox ended")
        return result.stdout or ""

    async def _send(self, file: Path) -> str:
        file.chmod(0o644)
        with _harbor_errors():
            await self._environment.upload_file(file, there := f"{_OURS}/{uuid.uuid4().hex}")
        return there

    async def _put(self, copies: Sequence[Copy], as_scripts: bool) -> None:
        if copies:
            with tarfile.open(archive := self._folder / "upload.tar", "w") as tar:
                pack(entries(copies, as_scripts), tar)
            await self.upload(archive)

    async def _read(self, paths: Sequence[str], max_bytes: int, tails: bool = False) -> dict[str, bytes]:
        """Those that are plain files. One over the limit is left out, or with `tails` gives its end."""
        small = "" if tails else f'&& (($(stat -c %s "$path") <= {max_bytes}))'
        each = f'[ -f "$path" ] && [ ! -L "$path" ] {small} && printf + && tail -c {max_bytes} "$path" | base64 -w0'
        printed = await self._exec(f"for path in {shlex.join(paths)}; do {each}; echo .; done") if paths else ""
        try:
            pairs = zip(paths, printed.split(), strict=True)
            return {path: base64.b64decode(line[1:-1]) for path, line in pairs if line.startswith("+")}
        except ValueError:
            raise SandboxError("its files cannot be read") from None

    async def _switch_network(self, policy: Any) -> None:
        if not network_by_compose(self._task, self._config):
            with _harbor_errors():
                await self._environment.set_network_policy(policy)


@contextmanager
def _harbor_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, SandboxError):
        raise
    except (Exception, SystemExit) as error:  # each provider's SDK has errors of its own
        raise SandboxError(f"Harbor: {str(error).strip()[-600:] or type(error).__name__}") from error
