"""`termrise train`. It checks all that it can before torch is imported."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ...configs.loader import dump_recipe, load_recipe
from ...configs.redaction import redact
from ..console import IS_MAIN_PROCESS, say
from ..ranks import start_ranks
from . import tables
from .plan import describe_plan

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
    from ..api import run_training
    from ..sizing.fit import check_fit, described_machine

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
        fit = check_fit(recipe, described_machine(recipe))
        print(dump_recipe(recipe) + redact(describe_plan(recipe, tasks, fit.lines)))
        fit.require(recipe.cluster)
        return
    with start_ranks(recipe, nodes, meet_at) as hardware:
        from ...training.stopping import Stopped

        try:
            result = run_training(recipe, sources, hardware)
        except Stopped as stop:
            if IS_MAIN_PROCESS:
                say(f"stopped by {signal.Signals(stop.number).name}; the same command goes on from here")
            sys.exit(128 + stop.number)
    if IS_MAIN_PROCESS:
        tables.show_stages(result.stages)
        if actor := result.stages[-1].actor:
            say(f"the trained model is in {Path(recipe.run.dir) / actor}")
