"""`termrise tasks`. Nothing here imports torch."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import SandboxError, UserError, suggest
from ...configs.sandbox import SandboxConfig
from ...envs.gate.gate import ValidationResult
from ...envs.runtime.bundles import install_harnesses
from ...envs.runtime.images.prepare import Preparer, last_failure
from ...envs.runtime.images.store import store_folder
from ...envs.sandbox.choice import choose
from ...envs.synthesis.families.generate import generate as generate_drafts
from ...envs.tasks import rejection
from ...envs.tasks.read import Broken, read_tasks
from ...envs.tasks.task import Split, Task
from ...envs.tasks.write import write_task
from ..console import emit, progress, say, show, table
from ..inference import find_tasks
from .options import Exclude, Include, Json, Paths, Settings, with_settings

app = typer.Typer(help="List, prepare, run and check tasks, and make new ones.", no_args_is_help=True)


@app.command("list")
@with_settings
def list_tasks(
    paths: Paths,
    include: Include = None,
    exclude: Exclude = None,
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Show each task's name, family and generation, and the sandbox that would run it."""
    config = settings.load().sandboxes
    tasks, broken = find_tasks(paths, config, include, exclude)
    if as_json:
        for task in tasks:
            row = {"name": task.name, "family": task.family, "generation": task.generation, "path": str(task.path)}
            emit(row | ({"build_failure": failure} if (failure := last_failure(task, config)) else {}))
    else:
        _tabulate(tasks, config)
    for item in broken:
        say(f"skipped {item.name}: {item.reason}")
    say(f"{len(tasks)} tasks, {len(broken)} skipped")
    raise typer.Exit(0 if not broken else 1 if tasks else 2)


@app.command()
@partial(with_settings, omit="sandbox")
def prepare(
    paths: Paths,
    include: Include = None,
    exclude: Exclude = None,
    *,
    settings: Settings,
    jobs: Annotated[int, typer.Option(min=1, help="How many tasks at once.")] = 4,
    retry: Annotated[bool, typer.Option("--retry", help="Also build what has failed before.")] = False,
    as_json: Json = False,
) -> None:
    """Build or pull each task's image, and fetch the packages that its scripts install, so that it runs offline.

    The recipe's harnesses are installed too.
    """
    recipe = settings.load()
    tasks, broken = find_tasks(paths, config := recipe.sandboxes, include, exclude)
    install_harnesses(recipe)
    preparer = Preparer(config)
    for task in tasks if retry else ():
        preparer.forget_failures(task)

    def one(task: Task) -> ValidationResult:
        try:
            choose(task, config.model_copy(update={"kind": "docker"}))
            note = "" if preparer.prepare(task) else "its image was in the store already"
            return ValidationResult(task.name, True, last_failure(task, config) or note)
        except (UserError, SandboxError) as error:
            return ValidationResult(task.name, False, str(error))
        finally:
            advance()

    with progress("prepare", len(tasks)) as advance, ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(one, tasks))
    show_results(results, broken, as_json, f"prepared in {store_folder(config)}", "skipped")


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


@app.command()
def reject(
    folder: Annotated[Path, typer.Argument(help="A folder of tasks, or a run's directory.")],
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The names of the tasks.")],
    reason: Annotated[str, typer.Option(help="Why, for whoever reads it later.")] = "a person rejected it",
) -> None:
    """Keep tasks and their descendants out of training and evaluation. No task is deleted."""
    tasks = {task.name: task for task in read_tasks([folder.expanduser()])[0]}
    for name in (name for name in names if name not in tasks):
        raise UserError(f'{folder}: has no task "{name}"; {suggest(name, list(tasks)[:1000])}')
    for name in names:
        for task in rejection.reject(tasks[name], list(tasks.values()), reason):
            show(f"rejected {task.name}; to undo, delete {rejection.marker(task.path)}")


def _tabulate(tasks: list[Task], config: SandboxConfig) -> None:
    """A sandbox that all the tasks share is said once, below the table."""
    columns, here = ("name", "family", "generation", "path"), Path.cwd()
    paths = [task.path.relative_to(here) if task.path.is_relative_to(here) else task.path for task in tasks]
    rows = [(task.name, task.family, task.generation, path) for task, path in zip(tasks, paths, strict=True)]
    places = [_where(task, config) for task in tasks]
    if len(set(places)) == 1:
        table(columns, rows)
        show(f"sandbox: {places[0]}")
    else:
        table((*columns, "sandbox"), [(*row, place) for row, place in zip(rows, places, strict=True)])


def _where(task: Task, config: SandboxConfig) -> str:
    try:
        choice = choose(task, config)
        where = f"{choice.kind}: {choice.why}"
    except UserError as error:
        where = f"refused: {str(error).removeprefix(f'{task.path}: ')}"
    failure = last_failure(task, config)
    return where if failure in where else f"{where}; {failure}"


def show_results(results: list[ValidationResult], broken: list[Broken], as_json: bool, good: str, bad: str) -> None:
    results += [ValidationResult(item.name, False, item.reason) for item in broken]
    if as_json:
        for result in results:
            emit({"name": result.name, "ok": result.ok, "reason": result.reason})
    else:
        table(("name", "result", "reason"), [(r.name, "ok" if r.ok else bad, r.reason) for r in results])
        for where, count in Counter(result.sandbox for result in results if result.sandbox).most_common():
            show(f"{count} ran in {where}")
    failed = sum(not result.ok for result in results)
    say(f"{len(results) - failed} {good}, {failed} {bad}")
    raise typer.Exit(1 if failed else 0)
