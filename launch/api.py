"""`termrise.train` and `termrise.evaluate`. The commands of those names call the same code."""

import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..configs.errors import MachineError, UserError
from ..configs.loader import load_recipe
from ..configs.schema import Recipe
from ..envs.dedup.fingerprints import FILE as FINGERPRINTS
from ..envs.dedup.fingerprints import read_fingerprints
from ..envs.pool.sources import Sources
from ..envs.tasks.read import Broken
from ..envs.tasks.task import Task
from ..training.models.revision import model_folder
from ..training.run.records import ModelStamp, StageRecord
from ..training.runner.checks import check_recipe, require_stages
from .console import progress, redact_log, show_log
from .inference import find_tasks, inference_recipe
from .ranks import allow_many_files, start_ranks
from .report.page import write_report
from .sizing.fit import check_fit, this_machine

if TYPE_CHECKING:  # they import torch
    from ..training.evaluation.repeated import BenchmarkResult
    from ..training.models.hardware import Hardware
    from ..training.run.run_dir import RunDir

_log = logging.getLogger(__name__)
Where = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainResult:
    path: Path
    """The run directory."""
    actor: str
    """The trained model's folder. If no stage trained, it is the model that the run began with."""
    critic: Path | None
    stages: list[StageRecord]
    """Each with its evaluation, starting with the base model's."""

    @property
    def report(self) -> Path:
        return self.path / "report.html"


def train(recipe: Recipe | Where, overrides: Sequence[str] = ()) -> TrainResult:
    """Runs a recipe's stages, or resumes them. `recipe` may also be a file, or the name of a shipped recipe.

    `overrides` are as on the command line, such as "run.seed=1". For several ranks, start the script with torchrun.
    """
    _set_up()
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(os.fspath(recipe), _listed(overrides))
    elif overrides:
        raise UserError("overrides: the recipe is loaded already; give them to load_recipe")
    require_stages(recipe)
    sources = check_recipe(recipe)
    with start_ranks(recipe, relaunch=False) as hardware:
        return run_training(recipe, sources, hardware)


def evaluate(
    model: Where,
    tasks: Where | Sequence[Where],
    *,
    recipe: Recipe | Where | None = None,
    overrides: Sequence[str] = (),
    repeats: int | None = None,
    out: Where | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> "BenchmarkResult":
    """Measures the pass rate of a model's folder, a Hugging Face name, or an OpenAI-compatible URL.

    A model that termrise trained runs with the settings that it was trained with, unless `recipe` lends others.
    With `out`, the attempts are kept in that folder, and the same call resumes.
    """
    _set_up()
    if repeats is not None and repeats < 1:
        raise UserError(f"repeats: expected 1 or more, got {repeats}")
    source = recipe if recipe is None or isinstance(recipe, Recipe) else os.fspath(recipe)
    folder = None if out is None else Path(out)
    settings = inference_recipe(os.fspath(model), source, _listed(overrides), folder)
    found = find_tasks(_listed(tasks), settings[0].sandbox, _listed(include), _listed(exclude), "test")
    return require_a_grade(run_evaluation(*settings, *found, repeats, folder, relaunch=False))


def run_training(recipe: Recipe, sources: Sources, hardware: "Hardware") -> TrainResult:
    from ..training.runner import runner

    ranks, opened = hardware.ranks, list[Path]()

    def on_open(run: "RunDir") -> None:
        if not run.is_finished:
            machine = this_machine(
                recipe, len(set(ranks.nodes)), ranks.nodes.count(ranks.nodes[0]), hardware.device.type == "cuda"
            )
            ranks.on_main_process(lambda: check_fit(recipe, machine)).require(recipe.cluster)
        opened.append(run.path)

    try:
        run = runner.train(recipe, sources, hardware, progress, on_open)
    finally:  # a run that has stopped or failed gets a report too, which must not hide its error
        try:
            if opened and hardware.ranks.is_main_process:
                _log.info("the report is %s", write_report(opened))
        except (UserError, OSError) as error:
            _log.warning("no report was written: %s", error)
    return TrainResult(run.path, run.state().actor, run.state().critic, run.stages)


def run_evaluation(
    recipe: Recipe,
    served: bool,
    tasks: Sequence[Task],
    broken: Sequence[Broken],
    repeats: int | None,
    out: Path | None,
    relaunch: bool,
) -> "BenchmarkResult":
    taught_by, seen = [], set()
    if not served:
        folder = model_folder(recipe.model.source, FINGERPRINTS)
        taught_by, seen = ModelStamp.of(folder).taught_by, {task.name for task in read_fingerprints(folder).seen(tasks)}
    with nullcontext() if served else start_ranks(recipe, relaunch=relaunch) as hardware:
        from ..training.evaluation.repeated import BenchmarkRun

        runs = (repeats or recipe.eval.repeats) * len(recipe.rollout.harnesses)
        return BenchmarkRun(recipe, tasks, broken, runs, out, taught_by, seen).run(hardware, progress)


def require_a_grade(result: "BenchmarkResult") -> "BenchmarkResult":
    if result.error_share == 1:
        raise MachineError(f"every attempt ended in error; the first: {result.attempts[0]['reason']}")
    return result


def _set_up() -> None:
    """Messages go to stderr, unless the caller has set up logging."""
    allow_many_files()
    if not logging.getLogger("termrise").hasHandlers():
        show_log()
    redact_log()


def _listed(value: Where | Sequence[Where]) -> list[str]:
    return [os.fspath(each) for each in ([value] if isinstance(value, str | os.PathLike) else value)]
