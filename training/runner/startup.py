"""Starts or resumes a run: its directory, from the last stage that is whole on disk, its sampler and its pool."""

import errno
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import AutoModel

from ...configs.errors import MachineError, UserError
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ...envs.folders import claimed
from ...envs.pool.pool import Pool
from ...envs.pool.sources import Sources
from ...envs.progress import Progress
from ...envs.tasks.task import Split, Task
from ..data.gating import Gating
from ..data.intake import open_tasks
from ..evaluation.evaluate import Suites
from ..models.actor import check_kernels, check_routing, check_teacher, load_config
from ..models.architecture import enable_packing
from ..models.hardware import Hardware
from ..models.revision import keep_commit
from ..ranks import Ranks
from ..rollout.policy import TokenPolicy
from ..rollout.stream import Rollouts
from ..rollout.template import ChatTemplate
from ..run.branch import inherit
from ..run.checksums import find_damage
from ..run.metrics import MetricsLogger
from ..run.run_dir import RunDir
from ..run.wandb_logger import WandbLogger
from ..samplers.local import start_rollouts
from ..samplers.requirements import check_sequence_groups
from ..steering.schedule import Schedule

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
    except (OSError, SafetensorError, UserError) as error:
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


def _check_model(recipe: Recipe, hardware: Hardware) -> None:
    """Before any rollout, which may take hours."""
    check_kernels(recipe.model.source, hardware)
    if any(isinstance(stage, RprConfig) for stage in recipe.stages):
        check_routing(recipe.model, hardware)
    for index, stage in enumerate(recipe.stages):
        if isinstance(stage, RprConfig) and stage.distillation:
            check_teacher(stage.distillation.teacher, recipe.model.source, f"stages[{index}].distillation.teacher")
    if (size := recipe.parallel.sequence_parallel) > 1:
        check_sequence_groups(recipe, hardware.ranks.size)
        with torch.device("meta"):
            enable_packing(AutoModel.from_config(load_config(recipe.model.source).get_text_config()), size)


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    hardware: Hardware
    directory: RunDir
    rollouts: Rollouts[TokenPolicy]
    gating: Gating
    pool: Pool
    held_out: Mapping[Split, Sequence[Task]]
    suites: Suites
    metrics: MetricsLogger

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.recipe, self.directory, self.pool, self.metrics)


def start_run(
    stack: ExitStack,
    recipe: Recipe,
    sources: Sources,
    hardware: Hardware,
    template: ChatTemplate,
    directory: RunDir,
    progress: Progress,
) -> Run:
    """Everything stays open until `stack` closes."""
    ranks, path = hardware.ranks, directory.path
    ranks.on_main_process(lambda: keep_commit(recipe.model, path))
    hardware = keep_precision(directory, recipe, hardware)
    _log.info("%s %s, on %s", "resuming" if directory.stages or directory.under_way() else "starting", path, hardware)
    _check_model(recipe, hardware)
    rollouts = stack.enter_context(start_rollouts(recipe, directory.state().actor, template, hardware, path))
    gating = stack.enter_context(closing(Gating(path, recipe.sandboxes, sources.generated, rollouts, ranks)))
    pool, held_out = open_tasks(recipe, sources, directory, gating, ranks, progress)
    lines = ranks.on_main_process(directory.metric_lines)
    if ranks.is_main_process:
        wandb = WandbLogger(recipe.wandb, path, directory.record.id, recipe.model_dump(mode="json"))
        metrics = MetricsLogger(directory.metrics, lines, stack.enter_context(closing(wandb)), progress)
    else:
        metrics = MetricsLogger(None, lines, None, progress)
    finished = {stage.name for stage in directory.stages}
    metrics.step = sum(row["stage"] in finished for row in metrics.rows)
    return Run(recipe, hardware, directory, rollouts, gating, pool, held_out, sources.suites, metrics)
