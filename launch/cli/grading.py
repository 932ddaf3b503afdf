"""`termrise tasks run` and `termrise tasks check`."""

from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ...configs.text import read_text
from ...envs.concurrency import run_all
from ...envs.gate.gate import REPEATS, gate_all, play
from ...envs.sandbox.choice import choose
from ...envs.sandbox.probe import require_sandbox
from ..console import emit, progress, say, show
from ..inference import find_tasks
from .options import SOURCE, Exclude, Include, Json, Paths, Settings, find_task, with_settings
from .tasks import show_results


@with_settings
def run(
    path: Annotated[str, typer.Argument(help=f"One task, or a source to choose it from. {SOURCE}")],
    include: Include = None,
    exclude: Exclude = None,
    reference: Annotated[bool, typer.Option("--reference", help="Play the task's reference solution.")] = False,
    script: Annotated[Path | None, typer.Option(help="Play this shell script as the agent.")] = None,
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Play a script in the task's sandbox, and grade the result."""
    if reference == (script is not None):
        raise UserError("give either --reference or --script FILE")
    config = settings.load().sandboxes
    task = find_task(path, config, include, exclude)
    if reference and not task.has_reference:
        raise UserError(f"{task.path}: has no solution/solve.sh; add one, or use --script FILE")
    commands = read_text(script) if script else ""
    require_sandbox(config)
    choice = choose(task, config)
    say(f"sandbox: {choice.kind} ({choice.why})")
    verdict, output = run_all([play(task, config, reference=reference, script=commands)])[0]
    if output.strip():
        say(output.rstrip())
    if verdict.output:
        say(f"the verifier's output:\n{verdict.output}")
    if as_json:
        emit(verdict.record())
    else:
        counted = f" ({verdict.passed} of {verdict.total} checks)" if verdict.total else ""
        show(f"{verdict.outcome}{counted}{': ' if verdict.reason else ''}{verdict.reason}")
        for check in verdict.checks:
            show(f"  {'passed' if check.passed else 'FAILED'}  {check.name}")
    raise typer.Exit(0 if verdict.success else 1)


@with_settings
def check(
    paths: Paths,
    include: Include = None,
    exclude: Exclude = None,
    *,
    settings: Settings,
    repeats: Annotated[int, typer.Option(min=1, help="How often the reference solution must pass.")] = REPEATS,
    fresh: Annotated[bool, typer.Option("--fresh", help="Audit also the tasks that passed before.")] = False,
    as_json: Json = False,
) -> None:
    """Gate tasks: the reference passes every time, doing nothing and cheats fail, and no secret can be read."""
    config = settings.load().sandboxes
    tasks, broken = find_tasks(paths, config, include, exclude)
    require_sandbox(config)
    with progress("gate", len(tasks)) as advance:
        results = gate_all(tasks, config, advance, repeats, fresh)
    show_results(results, broken, as_json, "admitted", "rejected")
