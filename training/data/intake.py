"""A run's tasks at its start: it splits them, gates those that are held out and a few others, and opens the pool."""

import logging
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ...configs.errors import UserError
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ...envs.gate.admission import report
from ...envs.pool.gated import GatedPool
from ...envs.pool.pool import Pool
from ...envs.pool.sources import Sources
from ...envs.progress import Progress
from ...envs.seeds import derive_seed
from ...envs.tasks.task import Split, Task
from ..ranks import Ranks
from ..run.branch import refuse_leak
from ..run.run_dir import INHERITED, RunDir
from .gating import Gating
from .preview import split_tasks
from .splits import Splits

_log = logging.getLogger(__name__)
_FIRST = 16  # training tasks that are gated at the start, which show how many checks the corpus reports


def open_tasks(
    recipe: Recipe, sources: Sources, run: RunDir, gating: Gating, ranks: Ranks, progress: Progress
) -> tuple[Pool, dict[Split, list[Task]]]:
    """The pool as the last finished stage left it, and the held-out tasks."""
    splits = ranks.on_main_process(lambda: _split(recipe, sources, run, gating))
    held_out = [task for group in splits.held_out.values() for task in group]
    pool = GatedPool(splits.train, gating, recipe.pool, sources.mix, recipe.run.seed)
    if stored := run.state().pool:
        pool.mended = ranks.on_main_process(lambda: gating.mended(splits.train))
        pool.restore(stored, run.path)
        gating.prepare(ranks.on_main_process(lambda: gating.on_images(held_out)))
        gating.save()
    else:
        if recipe.run.branch_from:
            refuse_leak(run.path, held_out)
            pool.restore(run.path / INHERITED / "pool.json")
        splits = _gate_first(recipe, sources, splits, pool, gating, ranks, progress)
    ranks.on_main_process(lambda: splits.save(run.path))
    gating.announce()
    return pool, splits.held_out


def _split(recipe: Recipe, sources: Sources, run: RunDir, gating: Gating) -> Splits:
    resumed = bool(run.stages)
    splits = split_tasks(recipe, sources, run.path / "tasks", resumed)
    held_out = [task for group in splits.held_out.values() for task in group]
    if gating.begin(splits.train, held_out, [*sources.broken, *splits.left_out], resumed):
        _forget_episodes(run.path)
    return splits


def _gate_first(
    recipe: Recipe, sources: Sources, splits: Splits, pool: Pool, gating: Gating, ranks: Ranks, progress: Progress
) -> Splits:
    """Without the held-out tasks that the gate rejects."""
    first, rest = _first_tasks(splits.train, sources.generated)
    tasks = [*(task for task in first if task.name in pool.entries), *(t for g in splits.held_out.values() for t in g)]
    with progress("gate", len(tasks)) as advance:
        admissions = gating.admit(tasks, advance)
    admitted = pool.admitted([task.name for task in first])
    while not admitted and rest:
        first, rest = rest[:_FIRST], rest[_FIRST:]
        admissions += gating.admit([task for task in first if task.name in pool.entries])
        admitted = pool.admitted([task.name for task in first])
    if ranks.is_main_process:
        report(admissions, [*sources.broken, *splits.left_out], gating.record)
        warn_without_checks(recipe, [each.checks for each in admissions if each.name in pool.entries])
        if rest:
            _log.info("%d more training tasks are prepared and gated as they are drawn", len(rest))
    splits = splits.without({each.name for each in admissions if not each.ok})
    for split, left in (("train", admitted), *splits.held_out.items()):
        if not left and (split in ("train", "test") or (split == "validation" and recipe.steer)):
            raise UserError(f"tasks.path: the gate admitted no {split} task; `termrise tasks check` gives the reasons")
    return splits


def _first_tasks(train: Sequence[Task], generated: Collection[str]) -> tuple[list[Task], list[Task]]:
    """A sample, with one task of each built-in family, whose tasks have equally many checks; and the others."""
    ordered = sorted(train, key=lambda task: derive_seed("first", task.name))
    own = [task.name for task in ordered if task.name not in generated][:_FIRST]
    chosen = {*own, *{task.family: task.name for task in ordered if task.name in generated}.values()}
    return [task for task in ordered if task.name in chosen], [task for task in ordered if task.name not in chosen]


def _forget_episodes(run: Path) -> None:
    """Those that a resume would take from a journal, where they are known by their task's name."""
    for journal in run.glob("stages/*/journal"):
        shutil.rmtree(journal)


def warn_without_checks(recipe: Recipe, counts: Iterable[int]) -> None:
    """`counts` are the check counts of the training tasks that have been gated so far."""
    dense = sorted({stage.reward for stage in recipe.stages if isinstance(stage, RprConfig)} & {"spr", "fdr"})
    counted = list(counts)
    if dense and (silent := counted.count(0)) * 2 > len(counted):
        _log.warning(
            "%d of the %d training tasks gated so far report no check counts, so on those the reward %s is the same as "
            "binary; have their verifiers run pytest, or write CTRF or JUnit XML",
            silent,
            len(counted),
            " or ".join(dense),
        )
