"""`termrise eval` and `termrise compare`."""

from pathlib import Path
from typing import Annotated

import typer

from ...configs.loader import load_recipe
from ..console import IS_MAIN_PROCESS, emit, say
from ..inference import find_tasks, inference_recipe
from . import tables
from .options import SOURCE, Exclude, Include, Json, Keys
from .sweep import show_over_seeds
from .training import Overrides

_STORED = "An evaluation's folder, a run or one of its stages, a Harbor job, a sweep or one of its settings."


def evaluate(
    model: Annotated[str, typer.Argument(help="A folder, a Hugging Face name, or an OpenAI-compatible URL.")],
    paths: Annotated[list[str], typer.Option("--tasks", help=SOURCE)],
    overrides: Overrides = None,
    source: Annotated[str | None, typer.Option("--recipe", help="Take prompt, limits and sampling from here.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Runs over the tasks. By default eval.repeats.")] = None,
    out: Annotated[Path | None, typer.Option(help="Keep the attempts here. The same command then resumes.")] = None,
    include: Include = None,
    exclude: Exclude = None,
    as_json: Json = False,
) -> None:
    """Measure a model's pass rate. A stage's model runs with the settings that it was trained with."""
    from ..api import require_a_grade, run_evaluation

    recipe, served = inference_recipe(model, source, overrides or (), out)
    tasks, broken = find_tasks(paths, recipe.sandbox, include, exclude, "test")
    result = run_evaluation(recipe, served, tasks, broken, repeats, out, relaunch=True)
    if not (served or IS_MAIN_PROCESS):
        return
    if as_json:
        for record in (*result.attempts, result.as_dict()):
            emit(record)
    else:
        tables.show_evaluation(result)
    require_a_grade(result)


def compare(
    first: Annotated[Path, typer.Argument(help=_STORED)],
    second: Annotated[Path | None, typer.Argument(help="Another of those. A whole sweep needs none.")] = None,
    keys: Keys = None,
    by_name: Annotated[bool, typer.Option("--by-name", help="Also pair tasks whose files differ.")] = False,
    as_json: Json = False,
) -> None:
    """Compare two results task by task, or a sweep's settings over their seeds. The gain is on the first."""
    from ...training.evaluation.results import compare_results, read_results
    from ...training.evaluation.seeds import runs_in

    if not second or any(runs_in(path) not in ([], [path]) for path in (first, second)):
        return show_over_seeds([first, second] if second else [first], as_json)
    config = load_recipe(None, keys or (), {"model": {"name": "none"}}).sandbox
    tasks, summary = compare_results(read_results(first, config), read_results(second, config), by_name)
    if summary.changed:
        fate = "are paired all the same" if by_name else "are left out of the comparison"
        say(f"warning: {summary.changed} tasks are not in the same version on both sides, and {fate}")
    if as_json:
        for record in (*tasks, summary.as_dict()):
            emit(record)
    else:
        tables.show_comparison(tasks, summary, (str(first), str(second)))
