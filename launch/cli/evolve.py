"""`termrise tasks evolve`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...configs.errors import MachineError, UserError
from ...envs.sandbox.probe import require_sandbox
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
    include: Include = None,
    exclude: Exclude = None,
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Make tasks harder, generation by generation. Tasks that are not built in need an author."""
    from ...envs.synthesis.evolve.folder import Evolution, yields

    config = settings.load({"run.seed": seed, "author.url": author})
    if generations > config.evolve.max_generation:
        raise UserError(f"--generations: is above {config.evolve.max_generation}; add --set evolve.max_generation=N")
    tasks, broken = find_tasks(paths, config.sandbox, include, exclude)
    for item in broken:
        say(f"skipped {item.name}: {item.reason}")
    if not tasks:
        raise UserError(f"{', '.join(paths)}: no task can be read")
    require_sandbox(config.sandbox)
    held_out = config.tasks.held_out_paths
    evolution = Evolution(config, out, find_tasks(held_out, config.sandbox)[0] if held_out else [])
    try:
        lines = evolution.run(tasks, generations, progress)
    except MachineError as error:
        raise MachineError(f"{error}. What is finished is kept in {out}, and the same command resumes") from error
    if as_json:
        for line in lines:
            children = [child.name for child in line.children]
            emit({"name": line.root.name, "children": children, "ok": not line.ending, "reason": line.ending})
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
            raise MachineError(next(line.ending for line in lines if line.ending))
    raise typer.Exit(1 if ended or broken else 0)


def _show_tree(lines: Sequence["Line"]) -> None:
    for line in lines:
        show(line.root.name)
        branches = [f"{child.generation} {child.direction}: {child.name}" for child in line.children]
        for depth, branch in enumerate([*branches, *([f"ended: {line.ending}"] if line.ending else [])]):
            show(f"{'  ' * depth}`- {' '.join(branch.split())}")
