"""`termrise train`. It checks all that it can before torch is imported."""

from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ...configs.loader import dump_recipe, load_recipe
from . import tables
from .console import progress, say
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
    from ...training.plan import check_recipe
    from ...training.sizing.report import describe_memory

    recipe = load_recipe(source, overrides or ())
    try:
        if not recipe.stages:
            raise UserError("stages: there are none; add one, such as `stages: [{kind: rsr}]`")
        sources = check_recipe(recipe)
    except UserError as error:
        raise UserError(f"{source}: {error}") from error
    if dry_run:
        for item in sources.broken:
            say(f"skipped {item.name}: {item.reason}")
        print(dump_recipe(recipe) + tables.plan(recipe, sources, describe_memory(recipe)))
        return
    with start_ranks(recipe, nodes, meet_at) as hardware:
        from ...training import runner

        stages = runner.train(recipe, sources, hardware, progress)
    if not hardware.ranks.lead:
        return
    tables.show_stages(stages)
    if actor := stages[-1]["actor"]:
        say(f"the trained model is in {Path(recipe.run.dir) / actor}")
