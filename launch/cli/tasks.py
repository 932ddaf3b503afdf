"""`termrise tasks`. Nothing here imports torch."""

import asyncio
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ...configs.schema import Sandbox
from ...envs.families.generate import Split
from ...envs.families.generate import generate as generate_drafts
from ...envs.sandbox.probe import require_sandbox
from ...envs.tasks.gate import Admission, gate_all, play
from ...envs.tasks.manifest import read_text
from ...envs.tasks.read import Broken, read_task, read_tasks
from ...envs.tasks.task import Task
from ...envs.tasks.write import write_task
from ...envs.trajectory import Verdict
from .console import emit, inert, progress, say, table

app = typer.Typer(help="List, run, check and generate Harbor tasks.", no_args_is_help=True)

Paths = Annotated[list[Path], typer.Argument(help="Task directories, or folders of them.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
SandboxKind = Annotated[str, typer.Option("--sandbox", help="bubblewrap, or your own as module:Name.")]
PassEnv = Annotated[list[str] | None, typer.Option(help="A host variable that tasks may read. Repeatable.")]


@app.command("list")
def list_tasks(paths: Paths, as_json: Json = False) -> None:
    """Show each task's name, family and generation."""
    tasks, broken = find_tasks(paths)
    rows = [{"name": t.name, "family": t.family, "generation": t.generation, "path": str(t.path)} for t in tasks]
    if as_json:
        for row in rows:
            emit(row)
    else:
        table(("name", "family", "generation", "path"), [list(row.values()) for row in rows])
    for item in broken:
        say(f"skipped {item.name}: {item.reason}")
    say(f"{len(tasks)} tasks, {len(broken)} skipped")
    raise typer.Exit(0 if not broken else 1 if tasks else 2)


@app.command()
def run(
    path: Annotated[Path, typer.Argument(help="A task directory.")],
    reference: Annotated[bool, typer.Option("--reference", help="Play the task's solution/solve.sh.")] = False,
    script: Annotated[Path | None, typer.Option(help="Play this shell script as the agent.")] = None,
    sandbox: SandboxKind = "bubblewrap",
    pass_env: PassEnv = None,
    as_json: Json = False,
) -> None:
    """Play a script in the task's sandbox, and grade the result."""
    if reference == (script is not None):
        raise UserError("give either --reference or --script FILE")
    task = read_task(path)
    if reference and task.solution is None:
        raise UserError(f"{path}: has no solution/solve.sh; add one, or use --script FILE")
    commands = f"( eval {shlex.quote(read_text(script))} )" if script else ""
    verdict, output = asyncio.run(play(task, _sandbox(sandbox, pass_env), reference=reference, script=commands))
    if output.strip():
        say(output.rstrip())
    if as_json:
        emit(verdict_record(verdict))
    else:
        counted = f" ({verdict.passed} of {verdict.total} checks)" if verdict.total else ""
        print(inert(f"{verdict.outcome}{counted}{': ' if verdict.reason else ''}{verdict.reason}"))
    raise typer.Exit(0 if verdict.success else 1)


@app.command()
def check(paths: Paths, sandbox: SandboxKind = "bubblewrap", pass_env: PassEnv = None, as_json: Json = False) -> None:
    """Run the gate: the reference solution must pass, and doing nothing must fail."""
    tasks, broken = find_tasks(paths)
    config = _sandbox(sandbox, pass_env)
    with progress("gate", len(tasks)) as advance:
        results = gate_all(tasks, config, advance) + [Admission(item.name, False, item.reason) for item in broken]
    if as_json:
        for result in results:
            emit({"name": result.name, "ok": result.ok, "reason": result.reason})
    else:
        table(("name", "gate", "reason"), [(r.name, "ok" if r.ok else "rejected", r.reason) for r in results])
    rejected = sum(not result.ok for result in results)
    say(f"{len(results) - rejected} admitted, {rejected} rejected")
    raise typer.Exit(1 if rejected else 0)


@app.command()
def generate(
    out: Annotated[Path, typer.Option(help="The folder to write the tasks in.")],
    count: Annotated[int, typer.Option("-n", min=1, help="How many tasks, over all the families.")] = 32,
    seed: int = 0,
    family: Annotated[list[str] | None, typer.Option(help="Only this family. Repeatable.")] = None,
    split: Annotated[Split | None, typer.Option(help="Only instances of this split.")] = None,
) -> None:
    """Write tasks of the built-in families as Harbor directories. A task that is there already is kept."""
    written = 0
    try:
        for draft in generate_drafts(count, seed, split, family or ()):
            if not (out / draft.name).exists():
                write_task(draft, out)
                written += 1
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"--out: cannot write in {out}: {error.strerror}; choose another folder") from error
    say(f"wrote {written} tasks in {out}" + (f"; {count - written} were there already" if written < count else ""))


def verdict_record(verdict: Verdict) -> dict[str, object]:
    checks = {"passed": verdict.passed, "total": verdict.total}
    return {"outcome": verdict.outcome, "checks": checks, "reason": verdict.reason}


def find_tasks(paths: Sequence[Path]) -> tuple[list[Task], list[Broken]]:
    tasks, broken = read_tasks(paths)
    if not tasks and not broken:
        raise UserError(f"{', '.join(map(str, paths))}: no task here; a Harbor task is a folder with a task.toml")
    return tasks, broken


def _sandbox(kind: str, pass_env: list[str] | None) -> Sandbox:
    config = Sandbox(kind=kind, pass_env=tuple(pass_env or ()))
    require_sandbox(config)
    return config
