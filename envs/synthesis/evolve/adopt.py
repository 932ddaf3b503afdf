"""Copies a task into the one form that an author edits: Harbor's format, with a Dockerfile to add lines to."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ....configs.errors import Outage
from ....configs.text import read_text
from ...gate.gate import gate
from ...llm.edits import Edit, apply_edits
from ...sandbox.choice import choose, prepared
from ...tasks.compose import read_compose
from ...tasks.dockerfile import parse
from ...tasks.task import Task
from ..author.admission import pass_gate
from ..author.agent import Author, Rejected
from ..author.running import load, portable
from ..author.solver import solve
from .manifest import copy_task, read_tables, write_tables
from .validator import Child

_TB1_OWN = ("task.yaml", "solution.sh", "solution.yaml", "run-tests.sh", "docker-compose.yaml")
_CONTEXT = "context"


async def adopt(task: Task, folder: Path, author: Author, passing: Sequence[str] = ()) -> Child:
    """The copy has a reference and passes the gate. `passing` are the commands of a known pass. Raises Rejected."""
    config, environment = author.sandbox, task.environment
    # As for the task itself, its Dockerfile stands in for a published image that cannot be had.
    choices = [True] * bool(environment.image) + [False] * bool(environment.dockerfile)
    for on_image in choices:
        shutil.rmtree(folder, ignore_errors=True)
        try:
            _convert(task, folder, on_image)
            copy = await load(folder, config)
            if (
                on_image
                and len(choices) > 1
                and choose(copy, config).kind == "bubblewrap"
                and not prepared(copy, config)
            ):
                continue
            if (admission := await gate(copy, config)).transient:
                raise Outage(admission.reason)
            if not admission.ok:
                raise Rejected(f"the gate rejects it: {portable(admission.reason, folder)}")
            break
        except Rejected:
            if on_image == choices[-1]:
                raise
    return Child(copy, admission.checks) if copy.has_reference else await _with_reference(copy, author, passing)


async def _with_reference(task: Task, author: Author, passing: Sequence[str]) -> Child:
    """From the known pass, or else from one of the author's. The gate then verifies it."""
    reason = "the author could not solve it"
    for attempt in range(0 if passing and len(task.steps) == 1 else 1, author.client.config.solver_attempts + 1):
        commands = [list(passing)]
        if attempt:
            if not (solved := await solve(task, author.reseeded("reference", attempt))).verdict.success:
                continue
            commands = solved.commands
        for step, own in zip(task.steps, commands, strict=False):
            script = "\n".join(["#!/bin/bash", *own, "exit 0", ""])
            path = f"steps/{step.name}/solution/solve.sh" if step.name else "solution/solve.sh"
            apply_edits([Edit.model_construct(path=path, content=script)], task.path)
        try:
            proven = await load(task.path, author.sandbox)
            return Child(proven, await pass_gate(proven, author.sandbox))
        except Rejected as rejected:
            reason = f"a pass could not be repeated ({str(rejected)[:300]})"
            for place in (task.path, *task.path.glob("steps/*")):
                (place / "solution/solve.sh").unlink(missing_ok=True)
    raise Rejected(f"it has no reference solution, and {reason}; add solution/solve.sh")


def _convert(task: Task, folder: Path, on_image: bool) -> None:
    environment, is_tb1, own = task.environment, not (task.path / "task.toml").exists(), folder / "environment"
    if is_tb1:
        _from_tb1(task, folder)
    else:
        copy_task(task.path, folder)
    if (tables := read_tables(folder)).get("environment", {}).pop("docker_image", None):
        write_tables(folder, tables)
    if on_image:
        uploads = not environment.dockerfile and not environment.compose and any(own.glob("*"))
        text = f"FROM {environment.image}\n" + f"COPY . {environment.workdir or '.'}/\n" * uploads
        if not uploads:
            shutil.rmtree(own, ignore_errors=True)
    else:
        dockerfile = environment.dockerfile
        assert dockerfile
        if dockerfile.arguments or dockerfile.target:
            raise Rejected("its compose file gives the build arguments or a target; put them in the Dockerfile")
        if dockerfile.context != task.path / "environment":
            shutil.rmtree(own, ignore_errors=True)
            copy_task(dockerfile.context, own)
            for name in (name for name in (*_TB1_OWN, "tests") if is_tb1 and name not in dockerfile.text):
                apply_edits([Edit(path=name, content=None)], own)
        text = dockerfile.text
    own.mkdir(exist_ok=True)
    text = _with_narrow_copies(text, own)
    if not (own / "Dockerfile").is_file() or read_text(own / "Dockerfile") != text:
        apply_edits([Edit(path="Dockerfile", content=text)], own)
    if environment.compose:
        compose = read_compose(environment.compose)
        main = {key: value for key, value in compose["services"]["main"].items() if key not in ("build", "image")}
        compose["services"]["main"] = {"command": list(environment.command), **main} if environment.command else main
        apply_edits([Edit(path="docker-compose.yaml", content=yaml.safe_dump(compose))], own)


def _with_narrow_copies(text: str, context: Path) -> str:
    """A COPY of the whole context would also copy what is laid over the image, so the context moves one level down."""
    copies = [item for item in parse(text) if item.word in ("COPY", "ADD") and not item.heredocs]
    copies = [item for item in copies if not any(flag.startswith("--from") for flag in item.flags)]
    words = {item: item.as_list or item.rest.split() for item in copies}
    if not any(re.fullmatch(r"[./]*|(\./)?[^/]*[*?].*", source) for each in words.values() for source in each[:-1]):
        return text
    moved = context.rename(context.with_name(".moved"))
    context.mkdir()
    moved.rename(context / _CONTEXT)
    for name in ("Dockerfile", "docker-compose.yaml"):
        (context / _CONTEXT / name).unlink(missing_ok=True)
    if (ignored := context / _CONTEXT / ".dockerignore").is_file():
        (context / ".dockerignore").write_text(re.sub(r"(?m)^(!?)/?(?=[^#\s])", rf"\1{_CONTEXT}/", read_text(ignored)))
    lines = text.split("\n")
    for item in reversed(copies):
        *sources, target = words[item]
        sources = [
            source if "://" in source else f"{_CONTEXT}/{re.sub(r'^[.]?(/|$)', '', source)}" for source in sources
        ]
        lines[item.first - 1 : item.last] = [str(replace(item, rest=json.dumps([*sources, target])))]
    return "\n".join(lines)


def _from_tb1(task: Task, folder: Path) -> None:
    (step,) = task.steps
    if needs := [need.what for need in task.environment.needs if not need.sandboxes]:
        raise Rejected(f"it needs {needs[0]}, which Harbor's format does not have")
    if (task.path / "tests").is_dir():
        copy_task(task.path / "tests", folder / "tests")
    files = {"instruction.md": f"{step.instruction}\n", "tests/run-tests.sh": read_text(task.path / "run-tests.sh")}
    files["tests/test.sh"] = (Path(__file__).parent / "tb1_test.sh").read_text()
    if step.solution:
        files["solution/solve.sh"] = step.solution.shell_text or f"#!/bin/bash\n{step.solution.command}\n"
    folder.mkdir(parents=True, exist_ok=True)
    apply_edits([Edit(path=path, content=text) for path, text in files.items()], folder)
    tables: dict[str, Any] = {"schema_version": "1.4", "metadata": {"category": task.family, "tags": list(task.tags)}}
    limits = {"agent": {"timeout_sec": step.agent.timeout_s}, "verifier": {"timeout_sec": step.verifier.timeout_s}}
    write_tables(folder, tables | limits)
