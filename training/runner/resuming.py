"""Opens a run directory, and takes it back to the last stage whose weights are whole on disk."""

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
from ...envs.folders import claimed
from ..models.hardware import Hardware
from ..ranks import Ranks
from ..run.branch import inherit
from ..run.checksums import find_damage
from ..run.run_dir import RunDir

_log = logging.getLogger(__name__)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def open_run(stack: ExitStack, recipe: Recipe, ranks: Ranks) -> RunDir:
    """The main process holds the directory's lock until `stack` closes."""

    def opened() -> RunDir:
        run = RunDir(stack.enter_context(claimed(recipe.run.dir, "run", "run.dir")), recipe)
        inherit(recipe, run.path)
        run.tidy()
        return run

    run = ranks.on_main_process(opened)
    if not (run.path / "run.json").exists():
        raise UserError(f"run.dir: rank {ranks.rank} cannot see {run.path}; choose a folder that all nodes share")
    while not run.is_finished and (found := _damaged(run, ranks)):
        aside, run = ranks.on_main_process(partial(_go_back, run, found[0]))
        _log.warning("%s, so the run goes back to before that stage. What came after is in %s", found[1], aside)
    return run


def keep_precision(run: RunDir, recipe: Recipe, hardware: Hardware) -> Hardware:
    if recipe.model.precision != "auto" or hardware.device.type != "cpu":
        return hardware
    name = hardware.ranks.on_main_process(lambda: run.precision("cpu", str(hardware.dtype).removeprefix("torch.")))
    return replace(hardware, dtype=torch.bfloat16 if name == "bfloat16" else torch.float32)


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
    folders = [run.path / path for path in (run.latest.actor, run.latest.critic) if path]
    return next(((folder, problem) for folder in folders if (problem := find_damage(folder, ranks))), None)


def _go_back(run: RunDir, folder: Path) -> tuple[Path, RunDir]:
    return run.go_back_before(folder), run
