"""How an author changes a task's image: by files that are laid over it, and by a list of packages and removals.

A build has a network, so nothing that the author writes may run in one. The Dockerfile's new lines are generated.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from ....configs.sandbox import SandboxConfig
from ....configs.text import read_text
from ...runtime.engines import docker_problem
from ...sandbox.contract import FOREIGN_FOLDERS
from ...tasks.compose import read_compose
from ...tasks.dockerfile import parse
from ...tasks.plan import file_commands
from ...tasks.task import Task
from .agent import Rejected

OVERLAY, CHANGES = "environment/over-image", "environment/image-changes.txt"
_BEGIN, _END = "# termrise: generated from here\n", "# termrise: generated up to here\n"
PACKAGE = r"^(@[a-z0-9][a-z0-9._-]*/)?[A-Za-z0-9][A-Za-z0-9._+-]{0,80}((==|@)[0-9][a-z0-9.]{0,20})?$"
_INSTALLERS = {
    "apt": "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends",
    "pip": "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir",
    "remove": "rm -rf --",
}


def can_build(config: SandboxConfig) -> bool:
    return not docker_problem(config) or bool(shutil.which("buildah") or shutil.which("podman"))


def runs_programs(folder: Path) -> bool:
    """Whether the task's own Dockerfile does. Its build context is then not the author's to edit."""
    return any(item.word in ("RUN", "ADD") and not file_commands(item) for item in parse(_own_lines(folder)))


def inputs_of_other_builds(task: Task) -> Iterator[str]:
    """Patterns for the paths that a program may read while a side service or a separate verifier is built."""
    if (compose := task.environment.compose) and len(read_compose(compose)["services"]) > 1:
        yield "environment/*"
    for dockerfile in filter(None, (step.separate.environment.dockerfile for step in task.steps if step.separate)):
        copied: list[str] = []
        for item in parse(dockerfile.text):
            if item.word in ("COPY", "ADD"):
                copied += (item.as_list or item.rest.split())[:-1]
            elif item.word == "RUN" and not file_commands(item):
                for source in ["."] if any("bind" in flag for flag in item.flags) else copied:
                    path = os.path.relpath(f"{dockerfile.context}/{source}", task.path)
                    yield from (path, f"{path}/*")


def read_changes(folder: Path) -> dict[str, list[str]]:
    """By `apt`, `pip` and `remove`. Raises Rejected."""
    changes: dict[str, list[str]] = {kind: [] for kind in _INSTALLERS}
    text = (folder / CHANGES).read_text("utf-8-sig", "replace") if (folder / CHANGES).is_file() else ""
    for kind, *names in (line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")):
        pattern = r"(/[\w.+@-]+)+" if kind == "remove" else PACKAGE
        if kind not in changes or not all(re.fullmatch(pattern, name) for name in names):
            raise Rejected(f"{CHANGES} has a bad line: each is `apt NAME`, `pip NAME==VERSION` or `remove /PATH`")
        changes[kind] += names
    return changes


def write_dockerfile(folder: Path) -> None:
    """Raises Rejected."""
    text = _own_lines(folder)
    instructions, lines = parse(text), text.splitlines(keepends=True)
    start = max(at for at, item in enumerate(instructions) if item.word == "FROM")
    user = next((item.rest for item in reversed(instructions[start:]) if item.word == "USER"), "")
    runs = [f"RUN {_INSTALLERS[kind]} {shlex.join(names)}\n" for kind, names in read_changes(folder).items() if names]
    copies = []
    for name in sorted(os.listdir(folder / OVERLAY)) if (folder / OVERLAY).is_dir() else ():
        if name in (*FOREIGN_FOLDERS, "sys", "solution") or not re.fullmatch(r"[\w.-]+", name):
            raise Rejected(f"{OVERLAY} has a bad name: nothing can be laid at /{name}")
        ending = "/" * (folder / OVERLAY / name).is_dir()
        paths = json.dumps([f"{Path(OVERLAY).name}/{name}{ending}", f"/{name}{ending}"])
        copies.append(f"COPY {f'--chown={user} ' * bool(user)}{paths}\n")
    # Installers run before any file that the author can edit is copied.
    at = len(lines) if runs_programs(folder) else instructions[start].last
    runs = ["USER root\n", *runs, f"USER {user}\n"] if runs and user and at == len(lines) else runs
    whole = "".join([*lines[:at], *_marked(runs), *lines[at:], *_marked(copies)])
    if _BEGIN in whole + read_text(file := folder / "environment/Dockerfile"):
        file.unlink()
        file.write_text(whole, encoding="utf-8")


def _marked(lines: list[str]) -> list[str]:
    return [_BEGIN, *lines, _END] if lines else []


def _own_lines(folder: Path) -> str:
    text = re.sub(f"(?s){_BEGIN}.*?{_END}", "", read_text(folder / "environment/Dockerfile"))
    return text.removesuffix("\n") + "\n"
