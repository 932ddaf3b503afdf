"""A workspace as a task's environment: its files, and a sandbox on them."""

import asyncio
import posixpath
import re
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ....configs.errors import Outage, SandboxError, UserError
from ....configs.sandbox import SandboxConfig
from ...attempts.attempt import Attempt, open_attempt
from ...runtime.images.prepare import Preparer
from ...sandbox.contract import CommandResult, Snapshot
from ...tasks.read import read_task
from ...tasks.task import Script, Task
from ...tasks.write import Draft, File, write_task
from ..author.running import load
from .dropped import Dropped
from .replay.needs import Needs, dockerfile
from .replay.workspace import Found, Workspace

COMMAND_S, TASK_S = 60.0, 600.0
REFERENCE, FILES = "/reference", "environment/files"
_BIN = "/opt/aliases"
_OUTPUT_BYTES = 1 << 20
_COMMIT = """export GIT_AUTHOR_DATE=2025-01-01T12:00:00Z GIT_COMMITTER_DATE=2025-01-01T12:00:00Z
git init -q -b main --template= && git config user.name user && git config user.email user@example.com &&
git add -A && git commit -q --allow-empty -m Start && rm -f .git/index && git read-tree HEAD"""


@dataclass(frozen=True)
class SandboxSession:
    """A running sandbox."""

    task: Task
    attempt: Attempt
    limit_s: float

    async def run(self, command: str) -> CommandResult:
        """In the lasting shell."""
        return await self.attempt.sandbox.run(command, self.limit_s, max_bytes=_OUTPUT_BYTES)

    async def play(self, script: str) -> CommandResult:
        """In a shell of its own, as a reference solution is."""
        return await self.attempt.play(Script((), script), self.task.steps[0], TASK_S)

    async def snapshot(self) -> Snapshot:
        return await self.attempt.sandbox.snapshot()


@dataclass(frozen=True)
class WorkspaceEnvironment:
    workspace: Workspace
    config: SandboxConfig
    install: bool = False
    """Whether the Dockerfile installs the packages of which there is evidence."""
    repository: Mapping[str, File] = field(default_factory=dict)
    reference: Sequence[Found] = ()
    """Another workspace's files, to be read."""

    @property
    def stand_ins(self) -> list[Found]:
        return [file for file in self.workspace.files if file.state == "named" and not _is_folder(file)]

    def draft(self, name: str, instruction: str, grading: Mapping[str, File]) -> Draft:
        """`grading` holds the tests and the solution."""
        workspace = self.workspace
        files = {_place(file): _content(file) for file in workspace.files if not _is_folder(file)}
        files |= {f"environment/repository/{path}": file for path, file in self.repository.items()}
        files |= {f"environment/reference/{f.path}": File(_content(f).content, 0o444) for f in self.reference}
        # Logs often run `python`, which Debian has only as `python3`.
        aliased = "python" in workspace.needs.programs and not self.install
        files |= {"environment/bin/python": File(b'#!/bin/sh\nexec python3 "$@"\n', 0o755)} if aliased else {}
        folders = tuple(_place(file) for file in workspace.files if _is_folder(file))
        sources = {path.split("/")[1] for path in (*files, *folders)}
        # Stored under another name than .git, so that a folder of tasks can itself be kept in git.
        places = {
            "outside": "/",
            "files": workspace.root,
            "repository": workspace.absolute(".git"),
            "reference": REFERENCE,
            "bin": _BIN,
        }
        copies = [(source, place) for source, place in places.items() if source in sources]
        built = dockerfile(workspace.root, workspace.needs if self.install else Needs(), copies)
        built += f"ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{_BIN}\n" * aliased
        files["environment/Dockerfile"] = File(built.encode())
        return Draft(name, instruction, {}, {**files, **grading}, TASK_S, (), folders)

    async def write(self, draft: Draft, folder: Path) -> Task:
        """Raises UserError or SandboxError."""
        task = read_task(write_task(draft, folder))
        if not task.environment.layout:
            await asyncio.to_thread(Preparer(self.config).prepare, task)
        return task

    @asynccontextmanager
    async def written(self, draft: Draft) -> AsyncIterator[Task]:
        """In a temporary folder. Raises Dropped."""
        try:
            with tempfile.TemporaryDirectory() as folder:
                yield await load(write_task(draft, Path(folder).resolve()), self.config)
        except Outage:
            raise
        except (UserError, SandboxError) as error:
            raise Dropped("no sandbox can run it", str(error)) from error

    def bare_task(self) -> AbstractAsyncContextManager[Task]:
        """The workspace with no instruction and no tests. It has a folder for files, even if it has no file yet."""
        root = Found("", "named", kind="folder")
        env = replace(self, workspace=replace(self.workspace, files=(*self.workspace.files, root)))
        return self.written(env.draft("workspace", "There is no instruction yet.", {"tests/test.sh": File(b"")}))

    @asynccontextmanager
    async def open(self, scripts: Sequence[str] = ()) -> AsyncIterator[SandboxSession]:
        """A new sandbox, after the scripts. Raises Dropped."""
        draft = self.draft("bench", "Look around.", {"tests/test.sh": File(b"")})
        config = self.config.model_copy(update={"fixed_dates": True})  # so that the author's cache serves a rerun
        try:
            with tempfile.TemporaryDirectory() as folder:
                task = await self.write(draft, Path(folder))
                async with open_attempt(task, config) as attempt:
                    session = SandboxSession(task, attempt, config.command_timeout_s or COMMAND_S)
                    for script in scripts:
                        await session.play(script)
                    yield session
        except Outage:
            raise
        except (UserError, SandboxError) as error:
            raise Dropped("no sandbox can run it", str(error)) from error

    async def under_git(self) -> "WorkspaceEnvironment":
        """With one commit of all its files, if the log shows that it was a repository."""
        said = "\n".join(f"{step.command}\n{step.output}" for step in self.workspace.steps)
        if "git" not in self.workspace.needs.programs or re.search("git (?:init|clone)|not a git repository", said):
            return self
        async with self.open([_COMMIT]) as session:
            snapshot, start = await session.snapshot(), self.workspace.absolute(".git/")
            paths = [change.path for change in snapshot.changes if change.path.startswith(start) and not change.folder]
            return replace(self, repository={path[len(start) :]: File(snapshot.read(path) or b"") for path in paths})


def _is_folder(file: Found) -> bool:
    """A plain listing does not say, so the name has to: `src` is a folder, and `Makefile` and `a.txt` are not."""
    name = posixpath.basename(file.path)
    return file.kind == "folder" or (file.kind == "unknown" and "." not in name and name == name.lower())


def _place(file: Found) -> str:
    return f"environment/outside{file.path}" if file.path.startswith("/") else f"environment/files/{file.path}"


def _content(file: Found) -> File:
    """A file that was only named is not left empty, or copying it could not be told from making an empty one."""
    name = "".join(filter(str.isalnum, posixpath.basename(file.path)))
    text = file.text if file.state != "named" else f"# The content of {name} is not known.\n"
    return File(text.encode(errors="surrogateescape"), 0o755 if file.executable or text.startswith("#!") else 0o644)
