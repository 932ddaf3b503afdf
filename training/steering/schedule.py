"""Which stage comes next: the recipe's next, or under a budget the one that the evidence asks for."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ...configs.schema import Recipe
from ...configs.stage_kinds import parse_stage
from ...configs.stages import RigStageConfig, RprConfig, RsrConfig, StageConfig
from ...envs.pool.pool import Pool
from ...envs.storage import read_records
from ..ranks import Ranks
from ..run.metrics import MetricsLogger, episodes_of, seconds_of
from ..run.records import Decision, StageRecord
from ..run.run_dir import RunDir
from .decisions import Cost, PastStage, RunProgress, choose
from .early_stopping import evaluation_s, spent

_log = logging.getLogger(__name__)
_LEAST_PPO_STEPS = 2


@dataclass(frozen=True)
class StagePlan:
    name: str
    config: StageConfig | None
    """None for the base model's evaluation."""
    why: Decision | None = None


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    run: RunDir
    pool: Pool
    metrics: MetricsLogger

    def remaining(self, ranks: Ranks) -> Iterator[StagePlan]:
        """Each stage must be finished before the next is asked for."""
        while isinstance(plan := ranks.on_main_process(self._next), StagePlan):
            yield plan
        self.metrics.drop_later_rows()
        if plan:
            _log.info("the run ends: %s", plan.text)
            ranks.on_main_process(lambda: self.run.write_summary(self.run.stages, plan))

    def _next(self) -> StagePlan | Decision | None:
        """A Decision ends a run that chooses its stages, and None any other."""
        recipe, run = self.recipe, self.run
        if not run.stages:
            return StagePlan("base", None)
        if not recipe.chooses_stages:
            configs = recipe.stages[len(run.stages) - 1 :]
            return StagePlan(run.next_name(configs[0]), configs[0]) if configs else None
        if not ((begun := run.under_way()) and begun.config):
            kind, why = self._choose()
        elif begun.why:  # the choice hung on the clock, so it is not made again
            kind, why = begun.config["kind"], begun.why
        else:  # it began before the run was given a budget
            return StagePlan(begun.name, parse_stage(begun.config))
        return StagePlan(run.next_name(config := self._configured(kind)), config, why) if kind else why

    def _choose(self) -> tuple[str | None, Decision]:
        assert self.recipe.steer
        lately = self.run.stages[self.run.record.renewed_at :]
        if lately and self._ran_out(lately[-1]):
            return None, Decision("end", "the budget is spent", self._decisions(lately[-1])["stop"])
        if [stage.episodes for stage in lately[-3:] if stage.kind != "sft"] == [0] * 3:
            return None, Decision("end", "three stages in a row played no episode; add an rpr stage")
        if _count(self.run.stages, "sft") < _count(self.recipe.stages, "sft"):
            return "sft", Decision("start", "sft is next: a recipe's datasets come first")
        return choose(self._progress(), self.recipe.steer)

    def _configured(self, kind: str) -> StageConfig:
        """The recipe's entries of a kind are used in turn, and the last again. A rollback halves the learning rate."""
        entries = [stage for stage in self.recipe.stages if stage.kind == kind]
        undone = [stage for stage in self.run.stages if stage.rolled_back and stage.kind == kind != "sft"]
        config = entries[min(_count(self.run.stages, kind) - len(undone), len(entries) - 1)]
        scale = 0.5 ** sum(not self._ran_out(stage) for stage in undone)
        if isinstance(config, RsrConfig):
            return config.model_copy(update={"sft": config.sft.model_copy(update={"lr": config.sft.lr * scale})})
        if isinstance(config, RprConfig):
            critic = config.critic.model_copy(update={"cold_start": self.run.latest.critic is None})
            return config.model_copy(update={"actor_lr": config.actor_lr * scale, "critic": critic})
        return config

    def _progress(self) -> RunProgress:
        pool, run = self.pool, self.run
        rates = [passes / attempts for passes, attempts in map(pool.recent, pool.families) if attempts]
        kinds: set[str] = {stage.kind for stage in self.recipe.stages if stage.kind != "sft"}
        least = {kind: self._least_cost(self._configured(kind)) for kind in kinds}
        if trains := [least[kind] for kind in ("rpr", "rsr") if kind in least]:  # growth alone would better no model
            for kind in kinds - {"rpr", "rsr"}:
                least[kind] = Cost(least[kind].seconds + trains[0].seconds, least[kind].episodes + trains[0].episodes)
        return RunProgress(
            [self._past(stage, index >= run.record.renewed_at) for index, stage in enumerate(run.stages) if index],
            run.stages[-1].eval.splits["validation"].pass_rate,
            fmean(rates) if 2 * len(rates) > len(pool.families) else None,
            spent(self.metrics),
            least,
        )

    def _past(self, stage: StageRecord, held_against: bool) -> PastStage:
        decisions = self._decisions(stage)
        flat = "keep" in decisions and decisions["keep"]["after"] <= decisions["keep"]["before"]
        stalled = "stale_validations" in decisions.get("stop", {})
        harmed = stage.rolled_back and not self._ran_out(stage)
        return PastStage(stage.kind, not (flat or stalled or harmed), harmed and held_against)

    def _decisions(self, stage: StageRecord) -> dict[str, dict[str, float]]:
        """The numbers of each, by kind."""
        rows = read_records(self.run.stage_folder(stage.name) / "decisions.jsonl")
        return {row["kind"]: row["numbers"] for row in rows}

    def _ran_out(self, stage: StageRecord) -> bool:
        """Whether the budget stopped it, which is no fault of the stage's."""
        return "minutes" in self._decisions(stage).get("stop", {})

    def _least_cost(self, config: StageConfig) -> Cost:
        """At the pace of the last of its kind. RPR can end after any step, and the others must run whole."""
        last = next((stage.name for stage in reversed(self.run.stages) if stage.kind == config.kind), None)
        rows = [row for row in self.metrics.rows if row["stage"] == last]
        if isinstance(config, RprConfig):
            steps = config.phases(config.critic.cold_start).index("ppo") + min(_LEAST_PPO_STEPS, config.steps)
            taken = [row for row in rows if row["phase"] in ("warmup", "calibration", "ppo")]
            seconds = steps * seconds_of(taken) / max(len(taken), 1) + evaluation_s(self.metrics)
            return Cost(seconds, steps * config.tasks_per_step * config.rollouts_per_task)
        if isinstance(config, RsrConfig):
            found = sum(row["episodes"] for row in rows if row["phase"] == "discovery")
            scale = config.discovery.attempts / found if found else 1.0
            training = [row for row in rows if row["phase"] != "eval"]
            episodes = max(scale * episodes_of(rows), config.discovery.attempts)
            return Cost(scale * seconds_of(training) + evaluation_s(self.metrics), episodes)
        least = config.max_tasks if isinstance(config, RigStageConfig) else 0
        return Cost(seconds_of(rows), episodes_of(rows) or least)


def _count(stages: Sequence[StageRecord | StageConfig], kind: str) -> int:
    return sum(stage.kind == kind for stage in stages)
