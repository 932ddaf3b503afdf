"""The stage runner: evaluate the base model, then run and evaluate each stage."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from ..configs.errors import UserError
from ..configs.schema import Recipe
from ..configs.stages import EvolveStage, RigStage
from ..envs.pool.pool import Pool
from ..envs.pool.sources import Sources
from ..envs.progress import Progress, no_progress
from ..envs.storage import read_record, write_record
from .admission import admit
from .engines import load_template, start_rollouts
from .evaluation.evaluate import Attempt, compare, evaluate, summarise
from .growth.evolve import Evolve
from .growth.rig import Rig
from .mirror import Mirror
from .models.hardware import Hardware, release_memory
from .rpr.stage import Rpr
from .rsr.stage import Rsr
from .sft.stage import Sft
from .stage import Context, Stage
from .store.run_dir import RunDir, open_run_dir, stamp_of
from .tracking import Tracker

_log = logging.getLogger(__name__)
STAGES: dict[str, Callable[[Any, Context], Stage]] = {"rsr": Rsr, "rpr": Rpr, "sft": Sft, "evolve": Evolve, "rig": Rig}


def train(
    recipe: Recipe, sources: Sources, hardware: Hardware, progress: Progress = no_progress
) -> list[dict[str, Any]]:
    """Runs the stages that the run directory does not hold yet. Returns the summary's stages."""
    template, ranks = load_template(recipe), hardware.ranks
    with ExitStack() as stack:
        run = ranks.on_lead(lambda: stack.enter_context(open_run_dir(recipe)))
        names = ["base", *recipe.stage_names()]
        remaining = list(zip(names, [None, *recipe.stages], strict=True))[len(run.stages) :]
        if not remaining:
            _log.info("%s is finished already; set run.dir to start a new run", run.path)
            return run.stages
        if not (run.path / "run.json").exists():
            raise UserError(f"run.dir: rank {ranks.rank} cannot see {run.path}; choose a folder that all nodes share")
        _log.info("%s %s, on %s", "resuming" if run.stages else "starting", run.path, hardware)
        first_step = ranks.on_lead(lambda: run.discard_unfinished(name for name, _ in remaining))
        state = run.state()
        rollouts = stack.enter_context(start_rollouts(recipe, state.actor, template, hardware, run.path))
        held_out, checks = ranks.on_lead(
            lambda: admit(
                sources.write(run.path / "tasks"),
                sources.broken,
                recipe,
                progress,
                run.path / "gate.json",
                sources.generated,
            )
        )
        pool = Pool(held_out.pop("train"), checks, recipe.pool, sources.mix, recipe.run.seed)
        if state.pool:
            pool.restore(state.pool, run.path)
        tracker = Tracker(None, first_step, None, progress)
        if ranks.lead:
            mirror = stack.enter_context(
                closing(Mirror(recipe.wandb, run.path, run.id, recipe.model_dump(mode="json")))
            )
            tracker = Tracker(run.metrics, first_step, mirror, progress)
        unseen = [task for group in held_out.values() for task in group]
        taught_by = run.stages[-1].get("taught_by", []) if run.stages else stamp_of(recipe.model.name)["taught_by"]
        for name, config in remaining:
            started = time.monotonic()
            taught_by = list(dict.fromkeys([*taught_by, *(recipe.teachers(config) if config else ())]))
            earlier = [run.stage_folder(other) for other in names[: names.index(name)]]
            context = Context(
                name, run.stage_folder(name), recipe, hardware, pool, rollouts, tracker, unseen, taught_by, earlier
            )
            if config:
                state = replace(STAGES[config.kind](config, context).run(state), pool=context.folder / "pool.json")
                release_memory()
            attempts = None
            if not isinstance(config, EvolveStage | RigStage):
                with tracker.timed("rollout"):
                    attempts = evaluate(held_out, recipe.eval, recipe.run.seed, rollouts, progress, name)
            if ranks.lead:
                if state.pool:
                    pool.save(state.pool, run.path)
                evaluation = _report(attempts, context, run) if attempts else None
                run.finish_stage(name, time.monotonic() - started, state, evaluation, taught_by)
        return run.stages


def _report(attempts: Sequence[Attempt], context: Context, run: RunDir) -> dict[str, Any]:
    """Stores a stage's evaluation, and pairs it with the stage before and with the base model."""
    context.keep("eval", ({"split": attempt.split, **attempt.episode.record()} for attempt in attempts))
    context.keep_trajectories("eval", [attempt.episode for attempt in attempts])
    passed = {attempt.task.name: attempt.passed for attempt in attempts if attempt.split == "test"}
    write_record(context.folder / "passed.json", {"passed": passed})
    summary = summarise(attempts)
    metrics = {name: value for name, value in summary.items() if isinstance(value, int | float)}
    metrics |= {f"{split}/pass_rate": result["pass_rate"] for split, result in summary["splits"].items()}
    context.tracker.log(context.name, "eval", metrics)
    evaluated = [stage for stage in run.stages if stage["evaluated"]]
    for key, earlier in zip(("vs_base", "vs_previous"), evaluated[:1] + evaluated[-1:], strict=False):
        summary[key] = compare(read_record(run.stage_folder(earlier["name"]) / "passed.json")["passed"], passed)
    low, high = summary["ci95"]
    rate = f"{summary['pass_rate']:.1%} ({low:.1%} to {high:.1%})"
    _log.info("%s: pass rate %s on %d test tasks, %d errors", context.name, rate, summary["n"], summary["errors"])
    return summary
