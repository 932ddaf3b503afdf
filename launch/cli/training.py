"""`termrise train` and `termrise eval`. They check all that they can before torch is imported."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import MachineError, UserError
from ...configs.loader import dump_recipe, load_recipe
from ...configs.schema import Recipe
from ...envs.sandbox.probe import require_sandbox
from ...envs.storage import read_record
from . import tables
from .console import emit, progress, say
from .tasks import Json, find_tasks, verdict_record

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as run.seed=1.")]


def train(
    source: Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe file, or quickstart or smoke.")],
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved recipe and the plan.")] = False,
) -> None:
    """Train a model through a recipe's stages. The same command resumes."""
    from ...training.plan import check_recipe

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
        print(dump_recipe(recipe) + tables.plan(recipe, sources))
        return
    with _engines(recipe):
        from ...training import runner

        stages = runner.train(recipe, sources, progress)
    tables.show_stages(stages)
    say(f"the trained model is in {Path(recipe.run.dir) / stages[-1]['actor']}")


def evaluate(
    model: Annotated[str, typer.Argument(help="A model's folder, or its Hugging Face name.")],
    paths: Annotated[list[Path], typer.Option("--tasks", help="A task directory, or a folder of them. Repeatable.")],
    overrides: Overrides = None,
    source: Annotated[str | None, typer.Option("--recipe", help="Take prompt, limits and sampling from here.")] = None,
    as_json: Json = False,
) -> None:
    """Measure a model's pass rate. A stage's model runs with the settings that it was trained with."""
    from ...training.plan import check_names

    if model.startswith(("http://", "https://")):
        raise UserError(f"{model}: endpoints cannot be evaluated; give a model's folder or its Hugging Face name")
    stamp = Path(model) / "termrise.json"
    trained_with = read_record(stamp).get("settings") if stamp.is_file() and not source else None
    recipe = load_recipe(source, [f"model.name={json.dumps(model)}", *(overrides or ())], trained_with)
    check_names(recipe)
    tasks, broken = find_tasks(paths)
    with _engines(recipe):
        from ...training import runner
        from ...training.evaluation.evaluate import summarise

        attempts = runner.evaluate_model(recipe, tasks, broken, progress)
    summary = summarise(attempts) | {"skipped": len(tasks) + len(broken) - len(attempts)}
    if not as_json:
        tables.show_families(summary)
        return
    for attempt in attempts:
        verdict = attempt.episode.trajectory.verdict
        emit({"name": attempt.task.name, "family": attempt.task.family, **verdict_record(verdict)})
    emit(summary)


@contextmanager
def _engines(recipe: Recipe) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("termrise trains in one process; start it without torchrun or deepspeed, or with one rank")
    require_sandbox(recipe.sandbox)
    for name, value in (("HF_HUB_DISABLE_TELEMETRY", "1"), ("TOKENIZERS_PARALLELISM", "false")):
        os.environ.setdefault(name, value)
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with redirect_stdout(sys.stderr):  # libraries print, and stdout is for results alone
            yield
    except torch.OutOfMemoryError as error:
        keys = "model.micro_batch_tokens, rollout.cache_tokens or rollout.max_context_tokens"
        raise MachineError(f"out of memory; lower {keys}, and run the same command again") from error
