"""The author fills in what the log does not show, without doing the task, and then judges whether that suffices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel

from ...llm.edits import Edit
from ...paths import within
from ...prompts import prompt
from ...tasks.write import File
from ..author.agent import Author, Rejected
from ..author.editor import TaskEditor
from ..author.files import cut, files_in
from ..author.image import CHANGES, read_changes, write_dockerfile
from .dropped import Dropped
from .environment import FILES, WorkspaceEnvironment
from .replay.workspace import Found, Workspace

_BOILERPLATE = re.compile(r"import |from \S+ import |if __name__|#!|#include|package |use ")


class Completion(BaseModel):
    summary: str


class Sufficiency(BaseModel):
    reason: str
    sufficient: bool


async def complete(env: WorkspaceEnvironment, author: Author) -> WorkspaceEnvironment:
    found = env.workspace
    looks = takewhile(lambda step: not step.acts, found.steps)  # later output may show the solution
    seen = [(step.command, cut(step.output, 600)) for step in looks if step.output][:20]
    brief = prompt("reconstruct/complete", workspace=found, seen=seen, install=env.install, changes=CHANGES, cut=cut)

    def editable(path: str) -> bool:
        return path.startswith(f"{FILES}/") or (env.install and path == CHANGES)

    async def accept(_: Completion) -> None:
        await tools.current()
        _refuse_harm(_edits(before, task.path), found)

    async with env.bare_task() as task:
        before, tools = (
            read_files(task.path / FILES),
            TaskEditor(task, env.config, editable, lambda: write_dockerfile(task.path)),
        )
        await author.work(brief, tools, Completion, accept)
        return replace(env, workspace=_completed(found, _edits(before, task.path), read_changes(task.path)))


async def judge(env: WorkspaceEnvironment, author: Author) -> None:
    """Raises Dropped unless the workspace suffices. Nothing that the judge does is kept."""
    async with env.bare_task() as task:
        brief = prompt("reconstruct/judge", workspace=env.workspace, cut=cut)
        answer = await author.work(brief, TaskEditor(task, env.config), Sufficiency)
    if not answer.sufficient:
        raise Dropped("the judge finds it insufficient", answer.reason)


def read_files(folder: Path) -> dict[str, File]:
    return {name: File(file.read_bytes(), file.stat().st_mode & 0o777) for name, file in files_in(folder).items()}


def _edits(before: Mapping[str, File], task: Path) -> list[Edit]:
    after = read_files(task / FILES)
    edits = [Edit.model_construct(path=path, content=None) for path in sorted(before.keys() - after.keys())]
    for path, file in after.items():
        if file != before.get(path):
            text = file.content.decode(errors="surrogateescape")
            edits.append(Edit.model_construct(path=path, content=text, executable=bool(file.mode & 0o100)))
    return edits


def _refuse_harm(edits: Sequence[Edit], found: Workspace) -> None:
    files, made = {file.path: file for file in found.files}, {each.path for each in found.withheld if each.surely}
    telling = {line for line in found.agents_lines if not _BOILERPLATE.match(line)}
    for edit in edits:
        file, lines = files.get(edit.path), [line.strip() for line in (edit.content or "").split("\n")]
        if edit.path in made or edit.path.split("/")[0] == ".git":
            raise Rejected(f"it harms the workspace: {edit.path} was not there before the work; leave it out")
        if any(within(path, edit.path) != within(edit.path, path) and _blocks(edit, files[path]) for path in files):
            raise Rejected(f"it harms the workspace: {edit.path} would take the place of a known file or folder")
        if file and (edit.content is None or (file.state == "whole" and edit.content != file.text)):
            raise Rejected(f"it harms the workspace: {edit.path} is known from the log; leave it as it is")
        if file and file.state == "partial" and (lost := _first_lost(file, edit.content or "")):
            raise Rejected(f"it harms the workspace: {edit.path} must keep its known line {lost!r}")
        if leaked := next((line for line in lines if line in telling), None):
            raise Rejected(
                f"it harms the workspace: {edit.path} has a line that belongs to the solution; leave out {leaked!r}"
            )


def _blocks(edit: Edit, file: Found) -> bool:
    """For two paths of which one is above the other."""
    return within(file.path, edit.path) or file.kind == "file"


def _first_lost(file: Found, content: str) -> str:
    return next((line for line in map(str.strip, file.text.split("\n")) if line not in content), "")


def _completed(workspace: Workspace, edits: Sequence[Edit], packages: Mapping[str, list[str]]) -> Workspace:
    files = {file.path: file for file in workspace.files}
    for edit in edits:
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
    needs = replace(
        needs, apt=tuple(sorted({*needs.apt, *packages["apt"]})), pip=tuple(sorted({*needs.pip, *packages["pip"]}))
    )
    return replace(workspace, files=tuple(files[path] for path in sorted(files)), needs=needs)
