"""Finds and reads Harbor task directories."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...configs.errors import UserError
from .dockerfile import Build, read_dockerfile
from .manifest import Manifest, read_manifest, read_text
from .task import Copy, Task

_CANARY = re.compile(r"\A(?:\s*(?:<!--|#)[^\n]*canary[^\n]*(?:\n|\Z))+", re.IGNORECASE)


@dataclass(frozen=True)
class Broken:
    """A directory that is meant as a task and cannot be read."""

    name: str
    reason: str


def read_tasks(folders: Sequence[Path], taken: Collection[str] = ()) -> tuple[list[Task], list[Broken]]:
    """Every task at or below the folders, each under a name of its own that is not in `taken`."""
    tasks: dict[str, Task] = {}
    broken = []
    seen = set()
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder; give a Harbor task directory, or a folder of them")
        for path in _task_directories(folder):
            if path in seen:
                continue
            seen.add(path)
            try:
                task = read_task(path)
            except UserError as error:
                broken.append(Broken(path.name, str(error)))
                continue
            name, copies = task.name, 1
            while name in tasks or name in taken:
                copies += 1
                name = f"{task.name}~{copies}"
            tasks[name] = replace(task, name=name)
    return list(tasks.values()), broken


def read_task(path: Path) -> Task:
    path = path.resolve()
    if not path.is_dir():
        raise UserError(f"{path}: no such folder; give a Harbor task directory")
    _refuse_outside_links(path)
    if not (path / "task.toml").is_file():
        raise UserError(f"{path}: has no task.toml; a Harbor task needs one, even if it is empty")
    manifest = read_manifest(path / "task.toml")
    instruction = ""
    if not manifest.steps:
        instruction = _CANARY.sub("", read_text(path / "instruction.md")).strip()
        if not instruction:
            raise UserError(f"{path / 'instruction.md'}: is empty; write what the agent must do")
        if not (path / "tests/test.sh").is_file():
            raise UserError(f"{path}: has no tests/test.sh; add the script that writes /logs/verifier/reward.txt")
    build = _read_environment(path, manifest)
    metadata = manifest.metadata
    name = manifest.task.name or path.name
    return Task(
        name=name,
        path=path,
        instruction=instruction,
        family=metadata.family or str(metadata.category or path.parent.name),
        lineage=metadata.lineage or name,
        generation=metadata.generation,
        tags=tuple(map(str, metadata.tags)) if isinstance(metadata.tags, list) else (),
        hints=metadata.hints,
        workdir=os.path.normpath(os.path.join("/", manifest.environment.workdir or build.workdir)),
        copies=tuple(build.copies),
        env={**build.env, **manifest.environment.env},
        verifier_env=manifest.verifier.env,
        solution_env=manifest.solution.env,
        agent_timeout_s=manifest.agent.timeout_sec,
        verifier_timeout_s=manifest.verifier.timeout_sec,
        memory_mb=manifest.environment.memory_mb,
        storage_mb=manifest.environment.storage_mb,
        needs=(*manifest.needs(), *build.needs),
    )


def _task_directories(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, children, files in os.walk(root, followlinks=True):
        path = Path(folder).resolve()
        is_task = bool({"task.toml", "instruction.md", "task.yaml"}.intersection(files))
        if is_task:
            yield path
        children[:] = [] if is_task or path in visited else sorted(c for c in children if not c.startswith("."))
        visited.add(path)


def _refuse_outside_links(task: Path) -> None:
    for folder, children, files in os.walk(task):
        for name in children + files:
            path = os.path.join(folder, name)
            if os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(task):
                raise UserError(f"{path}: links outside the task, to {os.readlink(path)}; copy the file in instead")


def _read_environment(task: Path, manifest: Manifest) -> Build:
    folder = task / "environment"
    if any(folder.glob("docker-compose.y*ml")):
        return Build(needs=["side services (docker-compose)"])
    if (folder / "Dockerfile").is_file():
        return read_dockerfile(folder / "Dockerfile")
    if not manifest.environment.docker_image:
        raise UserError(f"{task}: has no environment/Dockerfile; add one, or set docker_image under [environment]")
    workdir = os.path.normpath(os.path.join("/", manifest.environment.workdir or "/"))
    return Build(workdir, copies=[Copy(folder, workdir)] if folder.is_dir() else [])
