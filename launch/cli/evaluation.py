"""`termrise eval` and `termrise compare`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import MachineError
from ...configs.loader import load_recipe
from ...envs.dedup.fingerprints import FILE as FINGERPRINTS
from ...envs.dedup.fingerprints import read_fingerprints
from ...training.models.revision import model_folder
from ...training.run.records import ModelStamp
from ..console import emit, progress, say
from ..inference import inference_recipe
from . import tables
from .options import SOURCE, Exclude, Include, Json, Keys, find_tasks
from .ranks import start_ranks
from .training import Overrides

Stored = Annotated[Path, typer.Argument(help="An evaluation's folder, a run or one of its stages, or a Harbor job.")]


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
    recipe, served = inference_recipe(model, source, overrides or (), out)
    tasks, broken = find_tasks(paths, recipe.sandbox, include, exclude, "test")
    taught_by, seen = [], []
    if not served:
        folder = model_folder(recipe.model.source, FINGERPRINTS)
        taught_by, seen = ModelStamp.of(folder).taught_by, read_fingerprints(folder).seen(tasks)
    with nullcontext() if served else start_ranks(recipe) as hardware:
        from ...training.evaluation.repeated import BenchmarkRun

        evaluation = BenchmarkRun(
            recipe, tasks, broken, repeats or recipe.eval.repeats, out, taught_by, {t.name for t in seen}
        )
        result = evaluation.run(hardware, progress)
    if hardware and not hardware.ranks.is_main_process:
        return
    if as_json:
        for record in (*result.attempts, result.as_dict()):
            emit(record)
    else:
        tables.show_evaluation(result)
    if result.error_share == 1:
        raise MachineError(f"every attempt ended in error; the first: {result.attempts[0]['reason']}")


def compare(
    first: Stored,
    second: Stored,
    keys: Keys = None,
    by_name: Annotated[bool, typer.Option("--by-name", help="Also pair tasks whose files differ.")] = False,
    as_json: Json = False,
) -> None:
    """Compare two results task by task. The gain is from the first to the second."""
    from ...training.evaluation.results import compare_results, read_results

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
