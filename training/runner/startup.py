"""Starts what lasts for a whole run: the sampler, the gate, the pool and the metrics."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from ...configs.schema import Recipe
from ...envs.pool.pool import Pool
from ...envs.pool.sources import Sources
from ...envs.progress import Progress
from ...envs.tasks.task import Split, Task
from ..data.gating import Gating
from ..data.intake import open_tasks
from ..evaluation.evaluate import Suites
from ..models.hardware import Hardware
from ..models.revision import keep_commit
from ..rollout.policy import TokenPolicy
from ..rollout.stream import Rollouts
from ..rollout.template import ChatTemplate
from ..run.metrics import MetricsLogger
from ..run.run_dir import RunDir
from ..run.wandb_logger import WandbLogger
from ..samplers.local import start_rollouts
from ..steering.schedule import Schedule
from .resuming import keep_precision

_log = logging.getLogger(__name__)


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
