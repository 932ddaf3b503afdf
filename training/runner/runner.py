"""The stage runner: evaluate the base model, then run, judge and evaluate one stage after another."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

from ...configs.schema import Recipe
from ...configs.stages import EvolveStageConfig, RigStageConfig, StageConfig
from ...envs.pool.sources import Sources
from ...envs.progress import Progress, no_progress
from ...envs.storage import write_record
from .. import stopping
from ..data.gating import Gating
from ..data.intake import open_tasks
from ..evaluation.evaluate import TrialResult
from ..models.hardware import Hardware, release_memory
from ..models.revision import keep_commit, pin_model
from ..rollout.episode import episode_metrics
from ..run.checkpoints import TRAINED
from ..run.metrics import MetricsLogger, episodes_of, seconds_of
from ..run.run_dir import RunDir, stamp_of
from ..run.teachers import through_endpoint
from ..run.wandb_logger import WandbLogger
from ..samplers.local import load_template, start_rollouts
from ..stage import Stage, StageContext, State
from ..stages.evolve import EvolveStage
from ..stages.rig import RigStage
from ..stages.rpr.stage import RprStage
from ..stages.rsr.stage import RsrStage
from ..stages.sft.stage import SftStage
from ..steering.decisions import Decision, judge
from ..steering.schedule import StagePlan, is_finished, next_stage
from .evaluation import last_validation, outcomes, record_evaluation, tables
from .resuming import full_disk_explained, keep_precision, open_run, resume_stage

_log = logging.getLogger(__name__)
STAGES: dict[str, Callable[[Any, StageContext], Stage]] = {
    "rsr": RsrStage,
    "rpr": RprStage,
    "sft": SftStage,
    "evolve": EvolveStage,
    "rig": RigStage,
}


def train(
    recipe: Recipe,
    sources: Sources,
    hardware: Hardware,
    progress: Progress = no_progress,
    on_open: Callable[[RunDir], None] = lambda _: None,
) -> list[dict[str, Any]]:
    """Does what the run directory does not hold yet. Returns the summary's stages."""
    recipe = hardware.ranks.on_main_process(lambda: pin_model(recipe, recipe.run.dir))
    started, template, ranks = time.monotonic(), load_template(recipe), hardware.ranks
    with stopping.stop_on_signals(), full_disk_explained(recipe), ExitStack() as stack:
        on_open(run := open_run(stack, recipe, ranks))
        if is_finished(recipe, run):
            _log.info("%s is finished already; set run.dir to start a new run", run.path)
            return run.stages
        ranks.on_main_process(lambda: keep_commit(recipe.model, run.path))
        hardware = keep_precision(run, recipe, hardware)
        _log.info("%s %s, on %s", "resuming" if run.stages or run.under_way() else "starting", run.path, hardware)
        rollouts = stack.enter_context(start_rollouts(recipe, run.state().actor, template, hardware, run.path))
        gating = stack.enter_context(closing(Gating(run.path, recipe.sandboxes, sources.generated, rollouts, ranks)))
        pool, splits = open_tasks(recipe, sources, run, gating, ranks, progress)
        tracker = _start_tracker(stack, run, recipe, hardware, progress)
        tracker.began(started)
        shared = partial(StageContext, recipe=recipe, hardware=hardware, pool=pool, rollouts=rollouts, tracker=tracker)
        shared = partial(shared, splits=splits, suites=sources.suites, gating=gating)
        while isinstance(planned := ranks.on_main_process(lambda: next_stage(recipe, run, pool, tracker)), StagePlan):
            context = shared(planned.name, run.stage_folder(planned.name), **_past(planned, recipe, run))
            _play(planned, context, run)
        tracker.drop_later_rows()
        if planned:
            _log.info("the run ends: %s", planned.text)
            ranks.on_main_process(lambda: run.end(asdict(planned)))
        return run.stages


def _play(planned: StagePlan, context: StageContext, run: RunDir) -> None:
    config, ranks, before = planned.config, context.hardware.ranks, run.state()
    record = {"config": config and config.model_dump(mode="json"), "why": planned.why and asdict(planned.why)}
    ranks.on_main_process(lambda: write_record(context.folder / "stage.json", {"name": context.name, **record}))
    if not resume_stage(context, run) and planned.why:
        context.decide(planned.why)
    after = _trained(config, context, run) if config else before
    attempts: list[TrialResult] = []
    trains, rolled_back = not isinstance(config, EvolveStageConfig | RigStageConfig), False
    if config and trains and context.recipe.steer:
        attempts, rolled_back = _judged(before, after, context, run)
    if rolled_back:
        after, attempts = before, []
        context.serve(before)
        context.pool.restore(before.pool or context.folder, run.path)  # a ruined model's outcomes would mislead
    elif trains:
        with context.tracker.timed("rollout"):
            attempts += context.evaluate([s for s in context.splits if not attempts or s != "validation"])
    evaluation = record_evaluation(attempts, context, run) if attempts else None
    run.stages = ranks.on_main_process(lambda: _finish(planned, context, run, after, evaluation, rolled_back))
    if context.tracker.wandb:
        context.tracker.wandb.tables(tables(run, attempts))


def _trained(config: StageConfig, context: StageContext, run: RunDir) -> State:
    resumed = context.checkpoints.resumed
    if resumed and resumed.folder.name == TRAINED:
        if (after := run.state_of(resumed.position)).actor != run.state().actor:
            context.rollouts.policy.sampler.version -= 1  # the same weights again
            context.serve(after)
        return after
    after = STAGES[config.kind](config, context).run(run.state())
    made = [folder for name in ("actor", "critic") if (folder := context.folder / name).exists()]
    context.checkpoint(TRAINED, run.paths_of(after), made)
    stopping.release(context.hardware.ranks)
    release_memory()
    return after


def _judged(before: State, after: State, context: StageContext, run: RunDir) -> tuple[list[TrialResult], bool]:
    """The attempts on validation, and whether they say to roll back."""
    assert context.recipe.steer
    if after.actor == before.actor:
        context.decide(Decision("rollback", "rolled back: it left no weights to go on with"))
        return [], True
    with context.tracker.timed("validation"):
        attempts = context.evaluate(["validation"], "validation")
    context.tracker.log(context.name, "validation", episode_metrics([attempt.episode for attempt in attempts]))
    context.decide(decision := judge(last_validation(run), outcomes(attempts, "validation"), context.recipe.steer))
    return attempts, decision.kind == "rollback"


def _finish(
    planned: StagePlan,
    context: StageContext,
    run: RunDir,
    state: State,
    evaluation: dict[str, Any] | None,
    rolled_back: bool,
) -> list[dict[str, Any]]:
    context.pool.save(pool := context.folder / "pool.json", run.path)
    rows = [row for row in context.tracker.rows if row["stage"] == context.name]
    about = {
        "name": context.name,
        "kind": planned.config.kind if planned.config else "base",
        "seconds": round(seconds_of(rows), 1),
        "episodes": episodes_of(rows),
        "rolled_back": rolled_back,
        "taught_by": run.stages[-1]["taught_by"] if rolled_back else context.all_teachers,
        "weights_version": context.rollouts.policy.sampler.version,
    }
    run.finish_stage(about, replace(state, pool=pool), evaluation)
    return run.stages


def _past(planned: StagePlan, recipe: Recipe, run: RunDir) -> dict[str, Any]:
    """What a stage's context holds of the stages before it."""
    known = (run.stages[-1] if run.stages else run.origin() or stamp_of(recipe.model.name))["taught_by"]
    own = recipe.teachers(planned.config) if planned.config else []
    return {
        "taught_by": [*known, *(text for text in own if text not in through_endpoint(own))],
        "actor": run.state().actor,
        "earlier": [run.stage_folder(stage["name"]) for stage in run.stages if not stage["rolled_back"]],
        "validated_at": fmean(last_validation(run).values()) if run.stages and recipe.steer else 0.0,
    }


def _start_tracker(
    stack: ExitStack, run: RunDir, recipe: Recipe, hardware: Hardware, progress: Progress
) -> MetricsLogger:
    lines = hardware.ranks.on_main_process(run.metric_lines)
    tracker = MetricsLogger(None, lines, None, progress)
    if hardware.ranks.is_main_process:
        wandb = stack.enter_context(
            closing(WandbLogger(recipe.wandb, run.path, run.id, recipe.model_dump(mode="json")))
        )
        tracker = MetricsLogger(run.metrics, lines, wandb, progress)
    finished = {stage["name"] for stage in run.stages}
    tracker.step = sum(row["stage"] in finished for row in tracker.rows)
    return tracker
