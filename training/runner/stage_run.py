"""One stage's way through the runner: it is opened or resumed, trained, judged, evaluated and committed."""

from dataclasses import replace

from ...configs.stage_kinds import UserStageConfig
from .. import stopping
from ..data.collector import Collector
from ..evaluation.evaluate import TrialResult, outcomes
from ..evaluation.evaluator import Evaluator
from ..models.hardware import release_memory
from ..rollout.journal import Journal
from ..run.checkpoints import TRAINED, CheckpointManager
from ..run.metrics import episodes_of, seconds_of
from ..run.model_store import ModelStore
from ..run.recorder import Recorder
from ..run.records import Decision, Evaluation, ModelStamp, StageRecord, StageStart, StateRecord
from ..run.run_dir import State
from ..run.trained_on import through_endpoint
from ..stage import Stage, StageContext
from ..stages.evolve import EvolveStage
from ..stages.rig import RigStage
from ..stages.rpr.stage import RprStage
from ..stages.rsr.stage import RsrStage
from ..stages.sft.stage import SftStage
from ..stages.user import UserStage
from ..steering.decisions import judge
from ..steering.schedule import StagePlan
from .startup import Run
from .wandb_tables import sample_trajectories, tables

STAGES: dict[str, type[Stage]] = {
    "rsr": RsrStage,
    "rpr": RprStage,
    "sft": SftStage,
    "evolve": EvolveStage,
    "rig": RigStage,
}


class StageRun:
    def __init__(self, plan: StagePlan, run: Run) -> None:
        self._plan, self._config, self._directory, self._ranks = plan, plan.config, run.directory, run.hardware.ranks
        self._context, self._before = stage_context(plan, run), run.directory.state()
        self._has_new_actor, self._rolled_back = plan.config is None or plan.config.trains, False
        self._attempts: list[TrialResult] = []

    def start_or_resume(self) -> None:
        """A stage that was interrupted goes back to its last checkpoint, and gets its finished episodes back."""
        plan, context, sampler = self._plan, self._context, self._context.rollouts.policy.sampler
        keys = plan.config.model_dump(mode="json") if plan.config else None
        start = StageStart(name=plan.name, config=keys, why=plan.why)
        self._ranks.on_main_process(lambda: start.write(context.folder / "stage.json"))
        sampler.version = self._directory.latest.weights_version
        context.checkpoints.restore()
        journal = Journal(context.folder / "journal", context.recipe.lockstep, lambda: sampler.version)
        self._ranks.on_main_process(lambda: journal.forget_after(sampler.version))
        context.rollouts.journal = journal
        if plan.why and not context.checkpoints.resumed:
            context.recorder.decide(plan.why)

    def train(self) -> State:
        """Its result is a checkpoint too, so that an interrupted evaluation does not repeat the training."""
        context, resumed = self._context, self._context.checkpoints.resumed
        if not self._config:
            return self._before
        if resumed and resumed.folder.name == TRAINED:
            if (after := self._directory.state(StateRecord(**resumed.position))).actor != self._before.actor:
                context.models.serve(after, resumed.weights_version)
            return after
        after = STAGES.get(self._config.kind, UserStage)(self._config, context).run(self._before)
        made = [folder for name in ("actor", "critic") if (folder := context.folder / name).exists()]
        context.checkpoints.save(TRAINED, self._directory.paths_of(after), made)
        stopping.release(self._ranks)
        release_memory()
        return after

    def keep_or_roll_back(self, trained: State) -> State:
        """Only a self-steered run rolls back, when validation shows that the stage did harm."""
        context, before, steer = self._context, self._before, self._context.recipe.steer
        if isinstance(self._config, UserStageConfig):
            self._has_new_actor = trained.actor != before.actor
        if not (steer and self._config and self._has_new_actor):
            return trained
        decision = Decision("rollback", "rolled back: it left no weights to go on with")
        if trained.actor != before.actor:
            self._attempts = context.evaluator.validate("validation")
            decision = judge(context.evaluator.last_validation, outcomes(self._attempts, "validation"), steer)
        context.recorder.decide(decision)
        if decision.kind != "rollback":
            return trained
        self._rolled_back, self._has_new_actor, self._attempts = True, False, []
        context.models.serve(before)
        context.pool.restore(before.pool or context.folder, self._directory.path)  # its outcomes would mislead
        return before

    def evaluate(self, state: State) -> Evaluation:
        """A stage that leaves the actor as it was repeats the last evaluation."""
        evaluator, no_gain = self._context.evaluator, {"vs_previous": None}
        if not self._has_new_actor:
            last = self._directory.stages[-1].eval
            suites = {name: suite.model_copy(update=no_gain) for name, suite in last.suites.items()}
            return last.model_copy(update={"suites": suites, **no_gain})
        with self._context.recorder.timed("rollout"), self._context.rollouts.policy.sampler.as_saved(state.actor):
            played = {attempt.split for attempt in self._attempts}
            self._attempts += evaluator.play([split for split in evaluator.splits if split not in played])
        return evaluator.record(self._attempts)

    def commit(self, state: State, evaluation: Evaluation) -> None:
        context, directory, rows = self._context, self._directory, self._context.recorder.rows
        record = StageRecord(
            name=context.name,
            kind=self._config.kind if self._config else "base",
            seconds=round(seconds_of(rows), 1),
            episodes=episodes_of(rows),
            rolled_back=self._rolled_back,
            taught_by=directory.latest.taught_by if self._rolled_back else context.models.teachers,
            weights_version=context.models.version,
            evaluated=self._has_new_actor,
            eval=evaluation,
            **directory.paths_of(replace(state, pool=context.folder / "pool.json")),
        )
        wandb = context.recorder.metrics.wandb
        samples = sample_trajectories(self._attempts) if wandb else []
        self._ranks.wait()  # the summary does away with the journal, from which episodes are read
        if self._ranks.is_main_process:
            context.pool.save(context.folder / "pool.json", directory.path)
            directory.write_summary([*directory.stages, record])
        directory.summary = self._ranks.on_main_process(lambda: directory.summary)
        if wandb:
            wandb.tables(tables(directory) | {f"trajectories/{context.name}": samples})


def stage_context(plan: StagePlan, run: Run) -> StageContext:
    recipe, directory, ranks, rollouts = run.recipe, run.directory, run.hardware.ranks, run.rollouts
    known = directory.latest if directory.stages or recipe.run.branch_from else ModelStamp.of(recipe.model.name)
    own = plan.config.teachers(recipe.endpoint) if plan.config else []
    teachers = [*known.taught_by, *(text for text in own if text not in through_endpoint(own))]
    recorder = Recorder(plan.name, directory.stage_folder(plan.name), recipe, run.metrics, ranks)
    collector = Collector(rollouts, run.pool, recorder, ranks, run.gating.prove)
    return StageContext(
        *(plan.name, recorder.folder, recipe, run.hardware, run.pool, rollouts, collector),
        models=ModelStore(recipe, run.hardware, rollouts.policy, recorder, directory.state(), teachers),
        evaluator=Evaluator(recipe, run.held_out, run.suites, collector, directory.evaluations()),
        recorder=recorder,
        checkpoints=CheckpointManager(recipe.checkpoints, recorder, run.pool, rollouts.policy.sampler, ranks),
        earlier=[directory.stage_folder(stage.name) for stage in directory.stages if not stage.rolled_back],
    )
