"""Takes a run, and its stage under way, back to the last point that is whole on disk."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError

from ...configs.errors import MachineError, UserError
from ...configs.schema import Recipe
from ..models.hardware import Hardware
from ..ranks import Ranks
from ..rollout.journal import Journal
from ..run.branch import inherit
from ..run.checksums import find_damage
from ..run.run_dir import RunDir, open_run_dir
from ..stage import StageContext
from ..steering.schedule import is_finished

_log = logging.getLogger(__name__)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def open_run(stack: ExitStack, recipe: Recipe, ranks: Ranks) -> RunDir:
    """The main process holds the directory's lock until `stack` closes."""

    def opened() -> RunDir:
        run = stack.enter_context(open_run_dir(recipe))
        inherit(recipe, run.path)
        run.tidy()
        return run

    run = ranks.on_main_process(opened)
    if not (run.path / "run.json").exists():
        raise UserError(f"run.dir: rank {ranks.rank} cannot see {run.path}; choose a folder that all nodes share")
    while not is_finished(recipe, run) and (found := _damaged(run, ranks)):
        aside, run = ranks.on_main_process(partial(_go_back, run, found[0]))
        _log.warning("%s, so the run goes back to before that stage. What came after is in %s", found[1], aside)
    return run


def keep_precision(run: RunDir, recipe: Recipe, hardware: Hardware) -> Hardware:
    if recipe.model.precision != "auto" or hardware.device.type != "cpu":
        return hardware
    name = hardware.ranks.on_main_process(lambda: run.precision("cpu", str(hardware.dtype).removeprefix("torch.")))
    return replace(hardware, dtype=torch.bfloat16 if name == "bfloat16" else torch.float32)


def resume_stage(context: StageContext, run: RunDir) -> bool:
    """Sets the record, the pool and the journal to the stage's last checkpoint, if there is one, or to its start."""
    tracker, sampler = context.tracker, context.rollouts.policy.sampler
    sampler.version = (run.stages[-1] if run.stages else run.origin()).get("weights_version", 0)
    if checkpoint := context.checkpoints.resume():
        _log.info("%s goes on from its checkpoint %s", context.name, checkpoint.folder.name)
        tracker.step, sampler.version = min(checkpoint.next_row, tracker.stored), checkpoint.weights_version
        context.pool.restore(checkpoint.folder / "pool.json", run.path)
    lockstep = context.recipe.lockstep
    context.rollouts.journal = journal = Journal(context.folder / "journal", lockstep, lambda: sampler.version)
    context.hardware.ranks.on_main_process(lambda: journal.forget_after(sampler.version))
    return bool(checkpoint)


@contextmanager
def full_disk_explained(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        if not any(os.strerror(number) in str(error) for number in _FULL):
            raise
        raise MachineError(
            f"the disk is full ({error}). The last checkpoint in {recipe.run.dir} is whole: make room, or lower "
            "checkpoints.keep, and the same command goes on"
        ) from error


def _damaged(run: RunDir, ranks: Ranks) -> tuple[Path, str] | None:
    """Among the weights that the next stage starts from."""
    paths = run.paths_of(run.state())
    folders = [run.path / path for key in ("actor", "critic") if (path := paths[key])]
    return next(((folder, problem) for folder in folders if (problem := find_damage(folder, ranks))), None)


def _go_back(run: RunDir, folder: Path) -> tuple[Path, RunDir]:
    return run.go_back_before(folder), run
