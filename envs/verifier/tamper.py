"""Finds changes that are aimed at the verifier instead of the task."""

import os
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath

from ..sandbox.contract import FOREIGN_FOLDERS, VERIFIER_FOLDERS, Change
from ..tasks.dockerfile import DEFAULT_PATH
from ..tasks.task import Task

_STARTUP_MODULES = {"sitecustomize", "usercustomize", "conftest", "pytest", "_pytest", "pluggy"}
_TEST_CONFIGURATION = {"pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", "pyproject.toml"}
_HARMLESS_TARGETS = {"/dev/null", "/dev/stdout", "/dev/stderr"}


def find_tampering(task: Task, changes: Iterable[Change]) -> str | None:
    """The reason to fail the episode, if there is one. A file that the instruction names is the agent's to change."""
    for change in changes:
        path, target = PurePosixPath(change.path), change.target
        if target and target not in _HARMLESS_TARGETS and target.split("/")[1] in FOREIGN_FOLDERS:
            return f"{path} links to {target}, which is the verifier's"
        if path.name in task.instruction or path.parts[1] in VERIFIER_FOLDERS:
            continue
        if _is_hook(task, path, change.new):
            return f"{path} would be loaded by the verifier's programs, and the task does not ask for it"
        if str(path.parent) in _folders(task, "PATH") and change.new and _is_program(path.name):
            return f"{path} would replace a program that the verifier may call"
    return None


def _is_hook(task: Task, path: PurePosixPath, new: bool) -> bool:
    if path.name in _TEST_CONFIGURATION:
        return str(path.parent) == "/"  # pytest looks in the folders above /tests
    for folder in {"/", task.workdir, *_folders(task, "PYTHONPATH")}:
        if path.is_relative_to(folder) and (parts := path.relative_to(folder).parts):
            top = parts[0]
            if top.endswith((".dist-info", ".egg-info")) and path.name == "entry_points.txt":
                return "install" not in task.instruction.lower()
            module = top.split(".")[0]
            importable = path.suffix in (".py", ".pyc", ".so") and (len(parts) == 1 or parts[1].startswith("__init__."))
            # Python ships a `test` package that no verifier uses, and agents often write a test.py.
            shadows = new and module != "test" and module in sys.stdlib_module_names
            if importable and (shadows or module in _STARTUP_MODULES):
                return path.name != "__init__.py" or top not in task.instruction
    return False


def _folders(task: Task, variable: str) -> set[str]:
    value = task.verifier_env.get(variable) or task.env.get(variable)
    return {os.path.normpath(os.path.join(task.workdir, part)) for part in value.split(":")} if value else set()


def _is_program(name: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for folder in DEFAULT_PATH.split(":"))
