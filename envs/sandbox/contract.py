"""The Sandbox seam."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...configs.schema import Sandbox as SandboxConfig
from ..tasks.task import Task

VERIFIER_FOLDERS = ("tests", "logs")
FOREIGN_FOLDERS = (*VERIFIER_FOLDERS, "proc", "dev")  # where the verifier sees other things than the agent did


class SandboxError(Exception):
    """The sandbox could not do its part."""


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
    """A file that the agent made or altered. For a link, `target` is where its chain ends."""

    path: str
    new: bool
    target: str | None = None


@dataclass(frozen=True)
class TestRun:
    changes: tuple[Change, ...]
    output: str
    logs: Mapping[str, bytes]
    timed_out: bool


class Sandbox(Protocol):
    def __init__(self, task: Task, config: SandboxConfig, fixed_dates: bool) -> None: ...

    async def start(self) -> None:
        """Raises UserError if the task asks for what this sandbox cannot give."""

    async def run(self, command: str, timeout_s: float) -> CommandResult:
        """Runs a command in the lasting shell."""

    async def upload(self, folder: Path, destination: str) -> None:
        """Copies a folder of scripts to a new top-level path, such as /solution."""

    async def run_tests(self) -> TestRun:
        """Runs the task's tests out of the agent's sight. It can be repeated."""

    async def stop(self) -> None: ...
