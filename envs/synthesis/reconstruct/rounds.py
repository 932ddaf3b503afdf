"""The author writes one round of a task: its instruction, its hidden checks and its reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote

from pydantic import BaseModel, Field

from ...llm.edits import Edit, apply_edits
from ...prompts import prompt
from ...tasks.task import Task
from ...tasks.write import Draft, File, step_folder
from ...terminal.syntax import programs
from ..author.admission import pass_gate, prove_fair
from ..author.agent import Author, Rejected
from ..author.editor import TaskEditor
from ..author.files import cut, text_in
from ..author.running import run_tests
from ..families.world import FileCheck
from .complete import read_files
from .dropped import Dropped
from .environment import COMMAND_S, REFERENCE, WorkspaceEnvironment
from .verifier import describe, graded, holds

MAX_CHECKS = 18
_UNSTEADY = {"curl", "wget", "shuf", "date"}
_KEEP = "keep-"
_BLANK = "To be written."


class Written(BaseModel):
    summary: str = Field(description="What the task is, or why you give up.")
    give_up: bool = False


@dataclass(frozen=True)
class Round:
    instruction: str
    files: Mapping[str, File]
    """Its tests and its solution."""


async def write_round(
    env: WorkspaceEnvironment, author: Author, kind: str, idea: str = "", earlier: Sequence[Round] = ()
) -> Round:
    """The author never sees what the logged agent did, so it cannot ask for that agent's choices."""
    root, prefix, guards = env.workspace.root, f"{step_folder(len(earlier))}/" * bool(earlier), await _guards(env)

    def editable(path: str) -> bool:
        own = path.removeprefix(prefix) if path.startswith(prefix) else ""
        generated = own in ("tests/test.sh", "tests/describe.sh") or "docker" in own.lower()
        return own == "instruction.md" or (own.startswith(("tests/", "solution/")) and not generated)

    def settle() -> None:
        checks = [_check(file, root) for file in _check_files(place)] or [FileCheck("there are checks", "false")]
        script = graded([*checks, *guards], "")["tests/test.sh"].content.decode()
        apply_edits([Edit.model_construct(path=f"{prefix}tests/test.sh", content=script)], task.path)

    async def admit(written: Written) -> None:
        if written.give_up:
            raise Dropped("the author finds no fair task in it", written.summary)
        current = await tools.current()
        await _refuse_unsound(current, place, env, len(guards))
        await pass_gate(current, env.config)
        await prove_fair(current, author)

    async with env.written(as_draft(env, "task", [*earlier, Round(_BLANK, graded([], ""))])) as task:
        place, tools = task.path / prefix, TaskEditor(task, env.config, editable, settle, after_earlier_steps=True)
        if earlier:
            await tools.show_earlier_work()
        brief = prompt(
            "reconstruct/write", kind=kind, idea=cut(idea, 12_000), root=root, prefix=prefix, most=MAX_CHECKS
        )
        await author.work(brief, tools, Written, admit)
        files = {path: file for path, file in read_files(place).items() if path.startswith(("tests/", "solution/"))}
        return Round((await tools.current()).steps[-1].instruction, files)


def as_draft(env: WorkspaceEnvironment, name: str, rounds: Sequence[Round]) -> Draft:
    prefixes = [f"{step_folder(index)}/" * (len(rounds) > 1) for index in range(len(rounds))]
    files = {
        prefix + path: file for prefix, own in zip(prefixes, rounds, strict=True) for path, file in own.files.items()
    }
    return replace(env.draft(name, rounds[0].instruction, files), follow_ups=tuple(r.instruction for r in rounds[1:]))


async def _guards(env: WorkspaceEnvironment) -> list[FileCheck]:
    if not env.reference:
        return []
    async with env.open() as session:
        states = await describe(session, [f"{REFERENCE}/{file.path}" for file in env.reference])
    unchanged = holds(("content", path, content) for path, (content, _) in states.items())
    return [FileCheck("the reference is unchanged", unchanged, secondary=True)]


def _check_files(place: Path) -> list[Path]:
    return sorted(file for file in place.glob("tests/checks/*.sh") if file.is_file())


def _check(file: Path, root: str) -> FileCheck:
    run = f"timeout {COMMAND_S / 2:.0f} bash {quote(f'/tests/checks/{file.name}')} </dev/null 2>&1"
    return FileCheck(
        file.stem, f"(cd {quote(root)} && echo {quote(f'== {file.stem}')} && {run})", file.name.startswith(_KEEP)
    )


async def _refuse_unsound(task: Task, place: Path, env: WorkspaceEnvironment, guards: int) -> None:
    files = _check_files(place)
    if task.steps[-1].instruction == _BLANK or not 0 < len(files) <= MAX_CHECKS:
        raise Rejected(f"it is not complete: it needs an instruction, and from 1 to {MAX_CHECKS} checks")
    for file in files:
        if _UNSTEADY.intersection(programs(script := text_in(file) or "")) or "$RANDOM" in script:
            raise Rejected(f"its tests are unsound: {file.name} uses the network, the clock or randomness")
    untouched = (await run_tests(task, [*(step.solution for step in task.steps[:-1]), None], env.config)).verdict
    if idle := next((check.name for check in untouched.checks[-len(files) - guards :] if check.passed), None):
        raise Rejected(
            f'its tests are unsound: "{idle}" passes before any work; mend it, or start its name with {_KEEP}'
        )
