"""The tools with which an author reads, edits and tests a task's folder."""

import os
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from shlex import quote

from pydantic import Field

from ....configs.errors import Outage, SandboxError
from ....configs.sandbox import SandboxConfig
from ...attempts.attempt import Attempt, open_attempt
from ...llm.edits import Edit, apply_edits, inside
from ...prompts import prompt
from ...sandbox.copies import entries, pack
from ...sandbox.untrusted_tar import UntrustedTar
from ...tasks.task import Artifact, Copy, Task
from .agent import Rejected, Reply, Result
from .files import cut, files_in, fingerprint, overview, size_of
from .running import in_place_of_reference, limits, load, run_tests

PLACE = "/task"
COMMAND_S = 300.0
_GROWTH_MB = 64  # in one turn


class Trial(Reply):
    test: str | None = Field(default=None, description='"reference", or a script to try. The tests run after it.')


class Work(Trial):
    edits: list[Edit] = Field(default=[], max_length=100)


class TaskEditor:
    """Without `editable`, nothing that the author does is kept. `settle` writes what follows from the edits."""

    def __init__(
        self,
        task: Task,
        config: SandboxConfig,
        editable: Callable[[str], bool] | None = None,
        settle: Callable[[], None] = lambda: None,
        after_earlier_steps: bool = False,
    ) -> None:
        self._task, self._folder, self._config = task, task.path, config
        self._editable, self._settle = editable, settle
        self._earlier = len(task.steps) - 1 if after_earlier_steps else 0
        self._finished = ""
        self.shape: type[Reply] = Work if editable else Trial
        self.key = fingerprint(task.path)

    def describe(self) -> str:
        about = {"edits": bool(self._editable), "limits": limits(self._task, self._config), "command_s": COMMAND_S}
        return prompt("author/editor", files=overview(self._folder), finished=self._finished, place=PLACE, **about)

    async def show_earlier_work(self) -> None:
        """Adds to the description the files that the earlier steps' solutions leave changed."""
        async with open_attempt(self._task, self._config) as attempt:
            await attempt.solve(self._task.steps[: self._earlier])
            snapshot = await attempt.sandbox.snapshot()
            own = [each for each in snapshot.changes if each.path.startswith(snapshot.workdir) and not each.folder]
            texts = {each.path: snapshot.read(each.path) or b"" for each in own[:50] if each.kind != "removed"}
        shown = [
            (path, len(text), None if b"\0" in text else text.decode(errors="replace")) for path, text in texts.items()
        ]
        self._finished = cut(prompt("author/files", shown=shown, more=0), 20_000)

    async def use(self, reply: Trial) -> list[Result]:
        """First the edits, then the commands, and then the test."""
        results = [self._edit(edit) for edit in (reply.edits if isinstance(reply, Work) else ())]
        try:
            if reply.commands:
                results += await self._run(reply.commands)
            if reply.test:
                results.append(await self._test(reply.test))
        except Rejected as rejected:
            results.append(Result("The task as it stands", str(rejected), False))
        except Outage:
            raise
        except SandboxError as error:
            results.append(Result("The sandbox", str(error), False))
        return results

    async def current(self) -> Task:
        """Raises Rejected."""
        self._settle()
        self._task = await load(self._folder, self._config)
        return self._task

    def _edit(self, edit: Edit) -> Result:
        assert self._editable
        try:
            if not self._editable(edit.path):
                raise ValueError("it is not one of the paths that you may edit")
            apply_edits([edit], self._folder)
        except (ValueError, OSError) as error:
            return Result(f"Edit of {edit.path}", f"Not made: {getattr(error, 'strerror', None) or error}", False)
        return Result(f"Edit of {edit.path}", "Made.", True)

    async def _test(self, script: str) -> Result:
        task = await self.current()
        solutions = [step.solution for step in task.steps]
        run = await run_tests(
            task, solutions if script == "reference" else in_place_of_reference(task, script), self._config
        )
        return Result(f"Test of: {script}", str(run), run.verdict.success)

    async def _run(self, commands: list[str]) -> list[Result]:
        task, results = await self.current(), []
        async with open_attempt(task, self._config) as attempt:
            await attempt.solve(task.steps[: self._earlier])
            await attempt.begin(step := task.steps[self._earlier])
            with tempfile.NamedTemporaryFile() as archive:
                with tarfile.open(archive.name, "w") as tar:
                    pack(entries([Copy(self._folder, PLACE)]), tar)
                await attempt.sandbox.upload(Path(archive.name))
            own = f"{PLACE}/steps/{step.name}" if step.name else PLACE
            await attempt.sandbox.run(f"rm -rf /solution; ln -s {quote(own)}/solution /solution", COMMAND_S, "root")
            for command in commands:
                ran = await attempt.sandbox.run(command.replace("\0", ""), COMMAND_S, "root")
                ending = ran.fatal or ("timed out" if ran.timed_out else f"exit status {ran.exit_code}")
                results.append(Result(f"$ {command}", f"{ran.output}\n[{ending}]", ran.exit_code == 0))
            if self._editable and (refused := await self._keep_files(attempt, self._editable)):
                results.append(Result("Changes that were not kept", "\n".join(refused[:20]), False))
        return results

    async def _keep_files(self, attempt: Attempt, editable: Callable[[str], bool]) -> list[str]:
        """Copies back the plain files that may be edited, and returns the other paths that changed. No link is made."""
        before, refused = files_in(self._folder), []
        most_mb = (size_of(self._folder) >> 20) + _GROWTH_MB
        with tempfile.NamedTemporaryFile() as archive:
            await attempt.sandbox.download([Artifact(PLACE)], Path(archive.name))
            with open(archive.name, "rb") as file:
                tar = UntrustedTar(file, most_mb)
                if not any(path == PLACE and member.isdir() for path, member in tar.members.items()):
                    raise Rejected(f"nothing was kept: {PLACE} must stay a folder")
                for path, member in tar.members.items():
                    name = path.removeprefix(f"{PLACE}/")
                    if (
                        member.isdir()
                        or _is_by_product(name)
                        or (member.issym() and os.path.islink(self._folder / name))
                    ):
                        before.pop(name, None)
                        continue
                    old, content, executable = before.pop(name, None), tar.content(path), bool(member.mode & 0o100)
                    if old and content == old.read_bytes() and executable == bool(old.stat().st_mode & 0o100):
                        continue
                    try:
                        if content is None or not editable(inside(name)):
                            raise ValueError(name)
                        apply_edits([Edit(path=name, content="")], self._folder)  # which clears the way of links
                        (self._folder / name).write_bytes(content)
                        (self._folder / name).chmod(0o755 if executable else 0o644)
                    except ValueError:
                        refused.append(name)
        for name, old in before.items():
            if editable(name) and old.is_file():
                old.unlink()
                for parent in Path(name).parents[:-2]:  # a folder that the author removed, and not a top one
                    if f"{PLACE}/{parent}" not in tar.members and not any((self._folder / parent).iterdir()):
                        (self._folder / parent).rmdir()
        return refused + [name for name in before if not editable(name)]


def _is_by_product(path: str) -> bool:
    return not {"__pycache__", ".pytest_cache"}.isdisjoint(path.split("/"))
