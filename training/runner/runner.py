"""The stage runner. It evaluates the base model, and then trains, judges and evaluates one stage after another."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from ...configs.schema import Recipe
from ...envs.pool.sources import Sources
from ...envs.progress import Progress, no_progress
from .. import stopping
from ..models.hardware import Hardware
from ..models.revision import pin_model
from ..run.run_dir import RunDir
from ..samplers.local import load_template
from .stage_run import StageRun
from .startup import Run, full_disk_explained, open_run, start_run

_log = logging.getLogger(__name__)


def run_stages(run: Run) -> None:
    """The first stage, `base`, trains nothing, and so only evaluates the model that the run starts from."""
    for plan in run.schedule.remaining(run.hardware.ranks):
        stage = StageRun(plan, run)
        stage.start_or_resume()
        trained = stage.train()
        kept = stage.keep_or_roll_back(trained)
        stage.commit(kept, stage.evaluate(kept))


def train(
    recipe: Recipe,
    sources: Sources,
    hardware: Hardware,
    progress: Progress = no_progress,
    on_open: Callable[[RunDir], None] = lambda _: None,
) -> RunDir:
    """Starts a run, or resumes it after the stages that it has finished."""
    recipe = hardware.ranks.on_main_process(lambda: pin_model(recipe, recipe.run.dir))
    started, template = time.monotonic(), load_template(recipe)
    with stopping.stop_on_signals(), full_disk_explained(recipe), ExitStack() as stack:
        on_open(directory := open_run(stack, recipe, hardware.ranks))
        if directory.is_finished:
            _log.info("%s is finished already; set run.dir to start a new run", directory.path)
        else:
            run = start_run(stack, recipe, sources, hardware, template, directory, progress)
            run.metrics.began(started)
            run_stages(run)
        return directory
