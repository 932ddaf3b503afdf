"""The Sandbox interface."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Literal, Protocol

from ...configs.errors import Outage, SandboxError
from ...configs.sandbox import SandboxConfig
from ..tasks.task import Artifact, Script, Step, Task

VERIFIER_FOLDERS = ("tests", "logs")
FOREIGN_FOLDERS = (*VERIFIER_FOLDERS, "proc", "dev")  # where the verifier sees other things than the agent did
PROGRAM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
REPORTS = ("reward.json", "reward.txt", "ctrf.json", "guard.log")
TEST_OUTPUT_BYTES = 1 << 22
READ_BYTES = 1 << 20
_LACKS = {
    errno.ENOSPC: "has a full disk",
    errno.EDQUOT: "has a full disk quota",
    errno.EMFILE: "has no file descriptors left",
    errno.ENFILE: "has no file descriptors left",
    errno.ENOMEM: "has no memory left",
    errno.EAGAIN: "can start no more processes",
    errno.EIO: "has a failing disk",
}


def failure(message: str, cause: BaseException | None = None) -> SandboxError:
    """An Outage if the host has run out of something."""
    number = getattr(cause, "errno", None)
    lack = _LACKS.get(number or 0) or next((_LACKS[n] for n in _LACKS if os.strerror(n).lower() in message.lower()), "")
    return Outage(f"the host {lack}: {message}") if lack else SandboxError(message)


@dataclass(frozen=True)
class CommandResult:
    output: str
    exit_code: int | None
    """None when the command did not finish."""
    timed_out: bool = False
    shell_ended: bool = False
    fatal: str = ""
    """Why the sandbox can run nothing more, if so."""


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "changed", "removed"]
    folder: bool = False
    link: str | None = None
    size: int = 0


@dataclass(frozen=True)
class Snapshot:
    """The agent's work at one moment."""

    changes: Sequence[Change]
    running: int
    """How many processes there are beside the shell."""
    workdir: str
    env: Mapping[str, str]
    read: Callable[[str], bytes | None]
    """A changed file's content, or None if it is large or cannot be had."""


class Exposure(IntEnum):
    """What the tests share with the agent's running processes. Each includes those before it."""

    NOTHING = 0
    NETWORK = 1
    FILES = 2
    """The live folders, but for programs, settings, homes and the workdir."""
    ALL = 3
    """The live workdir too, and the process list where the sandbox can share it."""


@dataclass(frozen=True)
class View:
    """What the tests get of a snapshot. At and below a withheld path they see what the task came with."""

    withheld: frozenset[str] = frozenset()
    exposure: Exposure = Exposure.NOTHING
    env: Mapping[str, str] = field(default_factory=dict)
    tests: Script | None = None
    """What to run in place of the step's own tests: the same, under the guard."""

    def hides(self, path: str) -> bool:
        while path and path not in self.withheld:
            path = path.rpartition("/")[0]
        return bool(path)

    def shares(self, name: str, workdir: str) -> bool:
        """Whether the tests get the top-level folder of this name live, instead of the snapshot's."""
        if self.exposure < Exposure.FILES or name in (*PROGRAM_FOLDERS, *FOREIGN_FOLDERS, "sys", "etc", "opt", "root"):
            return False
        if self.exposure < Exposure.ALL and name in ("home", workdir.split("/")[1]):
            return False
        return not any(path.split("/")[1] == name for path in self.withheld)


@dataclass(frozen=True)
class TestRun:
    output: str
    exit_code: int | None
    """None when the tests ran out of time."""
    logs: Mapping[str, bytes]
    unprotected: str = ""
    """A withheld path that the sandbox could not put back, so that no test was run."""


class Sandbox(Protocol):
    workdir: str

    def __init__(self, task: Task, config: SandboxConfig) -> None: ...

    async def start(self) -> None: ...

    async def run(self, command: str, timeout_s: float, user: str | None = None, max_bytes: int = 0) -> CommandResult:
        """Runs a command in the user's lasting shell. `max_bytes` takes the place of the recipe's limit on output."""

    async def upload(self, archive: Path) -> None:
        """Unpacks a tar archive at the root."""

    async def download(self, artifacts: Sequence[Artifact], archive: Path) -> None:
        """Writes a tar archive of those that exist."""

    async def snapshot(self) -> Snapshot: ...

    async def run_tests(self, step: Step, view: View) -> TestRun:
        """Runs the step's tests on the latest snapshot, which it uses up, out of the agent's sight."""

    async def stop(self) -> None: ...
