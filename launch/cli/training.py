"""`termrise train`. It checks all that it can before torch is imported."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ...configs.loader import dump_recipe, load_recipe
from ...configs.redaction import redact
from ..console import progress, say
from . import tables
from .plan import describe_plan
from .ranks import start_ranks

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as run.seed=1.")]


def train(
    source: Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe file, or a shipped recipe's name.")],
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved recipe and the plan.")] = False,
    nodes: Annotated[int, typer.Option(min=1, help="How many nodes run this same command.")] = 1,
    meet_at: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="The first of those nodes.")] = None,
) -> None:
    """Train a model through a recipe's stages. The same command resumes."""
    from ...training.data.preview import preview
    from ...training.runner.checks import check_recipe, require_stages
    from ..sizing.report import describe_memory

    recipe = load_recipe(source, overrides or ())
    try:
        require_stages(recipe)
        sources = check_recipe(recipe)
    except UserError as error:
        raise UserError(f"{source}: {error}") from error
    if dry_run:
        tasks = preview(recipe, sources)
        for _, item in tasks.skipped:
            say(f"skipped {item.name}: {item.reason}")
        print(dump_recipe(recipe) + redact(describe_plan(recipe, tasks, describe_memory(recipe))))
        return
    with start_ranks(recipe, nodes, meet_at) as hardware:
        from ...training.runner import runner
        from ...training.stopping import Stopped

        opened: list[Path] = []
        try:
            stages = runner.train(recipe, sources, hardware, progress, lambda run: opened.append(run.path)).stages
        except Stopped as stop:
            if hardware.ranks.is_main_process:
                say(f"stopped by {signal.Signals(stop.number).name}; the same command goes on from here")
            sys.exit(128 + stop.number)
        finally:
            if opened and hardware.ranks.is_main_process:
                _write_report(opened[0])
    if not hardware.ranks.is_main_process:
        return
    tables.show_stages(stages)
    if actor := stages[-1].actor:
        say(f"the trained model is in {Path(recipe.run.dir) / actor}")


def _write_report(run: Path) -> None:
    """Also of a run that has stopped or failed, whose own error this must not hide."""
    from ..report.page import write_report

    try:
        say(f"the report is {write_report([run])}")
    except (UserError, OSError) as error:
        say(f"warning: no report was written: {error}")
