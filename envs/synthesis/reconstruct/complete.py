"""The author fills in what the log does not show, without doing the task."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Annotated

from pydantic import Field

from ...llm.edits import Edit
from ...paths import within
from .agent import TURNS, History, Looking, WorkspaceAgent, outputs, shortened
from .environment import WorkspaceEnvironment
from .replay.needs import PACKAGE
from .replay.workspace import Found, Workspace

_BOILERPLATE = re.compile(r"import |from \S+ import |if __name__|#!|#include|package |use ")
Packages = Annotated[list[Annotated[str, Field(pattern=PACKAGE)]], Field(max_length=30)]


class Completion(Looking):
    edits: list[Edit] = Field([], max_length=40)
    apt: Packages = Field([])
    pip: Packages = Field([])


async def complete(env: WorkspaceEnvironment, agent: WorkspaceAgent) -> WorkspaceEnvironment:
    """Only its edits last. What its commands do is lost with their sandbox."""
    found, history = env.workspace, History()
    looks = takewhile(lambda step: not step.acts, found.steps)  # later output may show the solution
    seen = [(step.command, shortened(step.output, 600)) for step in looks if step.output][:20]
    for left in reversed(range(TURNS)):
        values = {"history": history, "left": left, "seen": seen, "install": env.install}
        reply = await agent.ask("complete", env, Completion, lambda r: _refuse_harm(r.edits, found), **values)
        env = replace(env, workspace=_completed(env.workspace, reply))
        if not reply.commands or not left:
            break
        async with env.open() as session:
            history += await outputs(session, reply.commands)
    return env


def _refuse_harm(edits: Sequence[Edit], found: Workspace) -> None:
    files, made = {file.path: file for file in found.files}, {each.path for each in found.withheld if each.surely}
    telling = {line for line in found.agents_lines if not _BOILERPLATE.match(line)}
    for edit in edits:
        file, lines = files.get(edit.path), [line.strip() for line in (edit.content or "").split("\n")]
        if edit.path in made or edit.path.split("/")[0] == ".git":
            raise ValueError(f"{edit.path} was not there before the work; leave it out")
        if any(within(path, edit.path) != within(edit.path, path) and _blocks(edit, files[path]) for path in files):
            raise ValueError(f"{edit.path} would take the place of a known file or folder")
        if file and (edit.content is None or (file.state == "whole" and edit.content != file.text)):
            raise ValueError(f"{edit.path} is known from the log; leave it as it is")
        if file and file.state == "partial" and (lost := _first_lost(file, edit.content or "")):
            raise ValueError(f"{edit.path} must keep its known line {lost!r}")
        if leaked := next((line for line in lines if line in telling), None):
            raise ValueError(f"{edit.path} has a line that belongs to the solution; leave out {leaked!r}")


def _blocks(edit: Edit, file: Found) -> bool:
    """For two paths of which one is above the other."""
    return within(file.path, edit.path) or file.kind == "file"


def _first_lost(file: Found, content: str) -> str:
    return next((line for line in map(str.strip, file.text.split("\n")) if line not in content), "")


def _completed(workspace: Workspace, reply: Completion) -> Workspace:
    files = {file.path: file for file in workspace.files}
    for edit in reply.edits:
        old = files.pop(edit.path, None)
        if old and old.state == "whole":
            files[edit.path] = old
        elif edit.content is not None:
            for path in [path for path in files if within(edit.path, path) or within(path, edit.path)]:
                del files[path]
            executable = edit.executable or bool(old and old.executable)
            steps = old.steps if old else ()
            files[edit.path] = Found(edit.path, "authored", steps, executable=executable, text=edit.content)
    needs = workspace.needs
    needs = replace(needs, apt=tuple(sorted({*needs.apt, *reply.apt})), pip=tuple(sorted({*needs.pip, *reply.pip})))
    return replace(workspace, files=tuple(files[path] for path in sorted(files)), needs=needs)
