"""`termrise tasks evolve`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...configs.errors import MachineError, UserError
from ...envs.sandbox.probe import require_sandbox
from ...envs.tasks.task import Task
from ..console import emit, progress, say, show, table
from ..inference import find_tasks
from .options import AuthorUrl, Exclude, Include, Json, Paths, Settings, with_settings

if TYPE_CHECKING:
    from ...envs.synthesis.evolve.folder import Line


@with_settings
def evolve(
    paths: Paths,
    out: Annotated[Path, typer.Option(help="The folder for the children. The same command resumes.")],
    generations: Annotated[int, typer.Option(min=1, help="How many descendants each lineage gets.")] = 1,
    author: AuthorUrl = None,
    seed: Annotated[int | None, typer.Option(min=0, help="In place of run.seed.")] = None,
    select: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Evolve only N sound tasks, balanced across domains.")
    ] = None,
    attempts: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A model's attempts at the tasks: an evaluation, a run or a Harbor job."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate what the author's work will cost.")] = False,
    include: Include = None,
    exclude: Exclude = None,
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Make tasks harder, generation by generation. Tasks that are not built in need an author."""
    from ...envs.logs.rows import read_rows
    from ...envs.synthesis.evolve.folder import Evolution, Selection, yields
    from ...envs.synthesis.evolve.roots import measure

    config = settings.load({"run.seed": seed, "author.url": author})
    if generations > config.evolve.max_generation:
        raise UserError(f"--generations: is above {config.evolve.max_generation}; add --set evolve.max_generation=N")
    tasks, broken = find_tasks(paths, config.sandbox, include, exclude)
    for item in broken:
        say(f"skipped {item.name}: {item.reason}")
    if not tasks:
        raise UserError(f"{', '.join(paths)}: no task can be read")
    held_out = config.tasks.held_out_paths
    evolution = Evolution(config, out, find_tasks(held_out, config.sandbox)[0] if held_out else [])
    selection = Selection(select, _domains(tasks)) if select else None
    if attempts:
        evolution.evolver.measured = measure(read_rows(attempts, config.sandbox))
        if evolution.evolver.measured.keys().isdisjoint(task.name for task in tasks):
            raise UserError("--attempts: has no graded attempt at these tasks; give the --out of `termrise eval`")
    if config.author or dry_run:
        cost = evolution.estimate(tasks, generations, selection)
        say(f"estimate: {cost.describe(config.author.token_budget) if config.author else 'no author, so no tokens'}")
    if dry_run:
        return
    require_sandbox(config.sandbox)
    try:
        lines = evolution.run(tasks, generations, progress, selection)
    except MachineError as error:
        raise MachineError(f"{error}. What is finished is kept in {out}, and the same command resumes") from error
    for reason, count in Counter(why.partition(":")[0] for why in evolution.passed_over.values()).most_common(10):
        say(f"{count} tasks were not selected: {reason}")
    if as_json:
        for line in lines:
            children = [child.name for child in line.children]
            cost_of = {key: sum(result.get(key, 0) for result in line.results) for key in ("requests", "tokens")}
            row = {"name": line.root.name, "children": children, "ok": not line.ending, "reason": line.ending}
            emit(row | (cost_of if config.author else {}))
    else:
        _show_tree(lines)
        counts = yields([result for line in lines for result in line.results])
        table(("direction", "tried", "accepted"), [(name, n["tried"], n["accepted"]) for name, n in counts.items()])
    ended = sum(bool(line.ending) for line in lines)
    made = sum(len(line.children) for line in lines)
    say(f"{made} children in {out}; {ended} of {len(lines)} lineages ended early; {len(broken)} tasks skipped")
    if writer := evolution.evolver.author:
        say(str(writer))
        if writer.counts["failed"] and not writer.counts["answered"]:
            raise MachineError(next(filter(None, (*(line.ending for line in lines), *evolution.passed_over.values()))))
    raise typer.Exit(1 if ended or broken or len(lines) < (select or 0) else 0)


def _domains(tasks: Sequence[Task]) -> dict[str, str]:
    """Their families, or their topics if they all have one family."""
    from ...envs.pool.topics import infer_families

    families = {task.name: task.family for task in tasks}
    if len(set(families.values())) > 1:
        return families
    return infer_families(tasks, {task.lineage: task.lineage for task in tasks}) or families


def _show_tree(lines: Sequence["Line"]) -> None:
    for line in lines:
        show(line.root.name)
        costs = {each["child"]: f" ({each['tokens']:,} tokens)" for each in line.results if each.get("tokens")}
        branches = [f"{c.generation} {c.direction}: {c.name}{costs.get(c.name, '')}" for c in line.children]
        for depth, branch in enumerate([*branches, *([f"ended: {line.ending}"] if line.ending else [])]):
            show(f"{'  ' * depth}`- {' '.join(branch.split())}")
