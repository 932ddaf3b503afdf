"""A task, as read from its directory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Copy:
    """A file, or a folder's contents, and the absolute path that it gets in the sandbox."""

    source: Path
    destination: str
    mode: int | None = None


@dataclass(frozen=True)
class Task:
    name: str
    path: Path
    instruction: str
    family: str
    lineage: str
    generation: int
    tags: tuple[str, ...]
    hints: tuple[str, ...]
    workdir: str
    copies: tuple[Copy, ...]
    env: Mapping[str, str]
    verifier_env: Mapping[str, str]
    solution_env: Mapping[str, str]
    agent_timeout_s: float | None
    verifier_timeout_s: float
    memory_mb: int | None
    storage_mb: int | None
    needs: tuple[str, ...]
    """What the task asks for beyond files on the host's programs, such as a `RUN` line."""

    @property
    def tests(self) -> Path:
        return self.path / "tests"

    @property
    def solution(self) -> Path | None:
        folder = self.path / "solution"
        return folder if (folder / "solve.sh").is_file() else None
