"""Which stage comes next: the recipe's next, or the one that the evidence asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from ...configs.schema import Recipe
from ...configs.stages import RigStageConfig, RprConfig, RsrConfig, SftStageConfig, StageConfig
from ...envs.pool.pool import Pool
from ..run.metrics import MetricsLogger, episodes_of, seconds_of
from ..run.run_dir import RunDir, read_records
from .decisions import Cost, Decision, PastStage, RunProgress, choose

_LEAST_PPO_STEPS = 2


@dataclass(frozen=True)
class StagePlan:
    name: str
    config: StageConfig | None
    """None for the base model's evaluation."""
    why: Decision | None = None


def is_finished(recipe: Recipe, run: RunDir) -> bool:
    return bool(run.ended) if recipe.chooses_stages else len(run.stages) > len(recipe.stages)


def next_stage(recipe: Recipe, run: RunDir, pool: Pool, tracker: MetricsLogger) -> StagePlan | Decision | None:
    """A Decision ends a run that chooses its stages, and None any other."""
    if not run.stages:
        return StagePlan("base", None)
    done = run.stages[1:]
    if not recipe.chooses_stages:
        if is_finished(recipe, run):
            return None
        return StagePlan(run.next_name((config := recipe.stages[len(done)]).kind), config)
    assert recipe.steer
    kind: str | None
    begun, lately = run.under_way(), run.stages[run.renewed_at :]
    if begun and not begun["why"]:  # from before the run was given a budget
        return StagePlan(begun["name"], TypeAdapter(StageConfig).validate_python(begun["config"]))
    if begun:  # the choice hung on the clock, so it is not made again
        kind, why = begun["config"]["kind"], Decision(**begun["why"])
    elif lately and _ran_out(run, lately[-1]):
        kind, why = None, Decision("end", "the budget is spent", _decisions(run, lately[-1])["stop"])
    elif [stage["episodes"] for stage in lately[-3:] if stage["kind"] != "sft"] == [0] * 3:
        kind, why = None, Decision("end", "three stages in a row played no episode; add an rpr stage")
    elif _count(done, "sft") < sum(stage.kind == "sft" for stage in recipe.stages):
        kind, why = "sft", Decision("start", "sft is next: a recipe's datasets come first")
    else:
        kind, why = choose(_evidence(recipe, run, pool, tracker), recipe.steer)
    return StagePlan(run.next_name(kind), _configured(recipe, run, kind), why) if kind else why


def spent(tracker: MetricsLogger) -> Cost:
    return Cost(tracker.seconds, episodes_of(tracker.rows))


def evaluation_s(tracker: MetricsLogger) -> float:
    """What a stage's end takes, which a budget must leave room for: two validations and the evaluation."""
    latest = {row["phase"]: row for row in tracker.rows}
    return latest["eval"].get("seconds/rollout", 0.0) + 2 * latest.get("validation", {}).get("seconds/validation", 0.0)


def _configured(recipe: Recipe, run: RunDir, kind: str) -> StageConfig:
    """The recipe's entries of a kind are used in turn, and the last again. Each rollback halves the learning rate."""
    entries = [stage for stage in recipe.stages if stage.kind == kind]
    undone = [stage for stage in run.stages if stage["rolled_back"] and stage["kind"] == kind != "sft"]
    config = entries[min(_count(run.stages, kind) - len(undone), len(entries) - 1)]
    scale = 0.5 ** sum(not _ran_out(run, stage) for stage in undone)
    if isinstance(config, RsrConfig):
        return config.model_copy(update={"sft": config.sft.model_copy(update={"lr": config.sft.lr * scale})})
    if isinstance(config, RprConfig):
        critic = config.critic.model_copy(update={"cold_start": run.state().critic is None})
        return config.model_copy(update={"actor_lr": config.actor_lr * scale, "critic": critic})
    return config


def _evidence(recipe: Recipe, run: RunDir, pool: Pool, tracker: MetricsLogger) -> RunProgress:
    rates = [passes / attempts for passes, attempts in map(pool.recent, pool.families) if attempts]
    kinds: set[str] = {stage.kind for stage in recipe.stages if not isinstance(stage, SftStageConfig)}
    least = {kind: _least_cost(_configured(recipe, run, kind), run, tracker) for kind in kinds}
    if trains := [least[kind] for kind in ("rpr", "rsr") if kind in least]:  # growth alone would better no model
        for kind in kinds - {"rpr", "rsr"}:
            least[kind] = Cost(least[kind].seconds + trains[0].seconds, least[kind].episodes + trains[0].episodes)
    return RunProgress(
        [_past(run, stage, index >= run.renewed_at) for index, stage in enumerate(run.stages) if index],
        run.stages[-1]["eval"]["splits"]["validation"]["pass_rate"],
        fmean(rates) if 2 * len(rates) > len(pool.families) else None,
        spent(tracker),
        least,
    )


def _past(run: RunDir, stage: dict[str, Any], held_against: bool) -> PastStage:
    decisions = _decisions(run, stage)
    flat = "keep" in decisions and decisions["keep"]["after"] <= decisions["keep"]["before"]
    stalled = "stale_validations" in decisions.get("stop", {})
    harmed = stage["rolled_back"] and not _ran_out(run, stage)
    return PastStage(stage["kind"], not (flat or stalled or harmed), harmed and held_against)


def _decisions(run: RunDir, stage: dict[str, Any]) -> dict[str, dict[str, float]]:
    """The numbers of each, by kind."""
    return {row["kind"]: row["numbers"] for row in read_records(run.stage_folder(stage["name"]) / "decisions.jsonl")}


def _ran_out(run: RunDir, stage: dict[str, Any]) -> bool:
    """Whether the budget stopped it, which is no fault of the stage's."""
    return "minutes" in _decisions(run, stage).get("stop", {})


def _least_cost(config: StageConfig, run: RunDir, tracker: MetricsLogger) -> Cost:
    """At the pace of the last of its kind. RPR can end after any step, and the others must run whole."""
    last = next((stage for stage in reversed(run.stages) if stage["kind"] == config.kind), None)
    rows = [row for row in tracker.rows if last and row["stage"] == last["name"]]
    if isinstance(config, RprConfig):
        steps = config.critic_only_steps(config.critic.cold_start) + min(_LEAST_PPO_STEPS, config.steps)
        taken = [row for row in rows if row["phase"] in ("warmup", "calibration", "ppo")]
        seconds = steps * seconds_of(taken) / max(len(taken), 1) + evaluation_s(tracker)
        return Cost(seconds, steps * config.tasks_per_step * config.rollouts_per_task)
    if isinstance(config, RsrConfig):
        found = sum(row["episodes"] for row in rows if row["phase"] == "discovery")
        scale = config.discovery.attempts / found if found else 1.0
        training = [row for row in rows if row["phase"] != "eval"]
        episodes = max(scale * episodes_of(rows), config.discovery.attempts)
        return Cost(scale * seconds_of(training) + evaluation_s(tracker), episodes)
    return Cost(seconds_of(rows), episodes_of(rows) or (config.max_tasks if isinstance(config, RigStageConfig) else 0))


def _count(stages: Sequence[dict[str, Any]], kind: str) -> int:
    return sum(stage["kind"] == kind for stage in stages)
