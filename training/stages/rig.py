"""The rig stage: it gives wrappers to the tasks that the policy always or never solves."""

import json
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...configs.stages import RigStageConfig
from ...envs.logs.read_atif import read_atif
from ...envs.synthesis.rig.folder import keep
from ...envs.synthesis.rig.rigger import Case, Rigger
from ...envs.tasks.task import Task
from ...envs.trajectory import Trajectory
from ..evaluation.rigging import rollouts_for_rigger
from ..rollout.scaffolds import Scaffold
from ..run.run_dir import State
from ..stage import StageContext

_log = logging.getLogger(__name__)


class RigStage:
    Config = RigStageConfig

    def __init__(self, config: RigStageConfig, context: StageContext) -> None:
        self._config, self._context = config, context

    def run(self, state: State) -> State:
        context, pool, ranks = self._context, self._context.pool, self._context.hardware.ranks
        tasks = [pool.task(name) for name in self._choose()]
        seen = ranks.on_main_process(lambda: self._training_rollouts({task.name for task in tasks}))
        done: list[tuple[Task, dict[str, Any]]] = []
        with context.recorder.progress(context.name, len(tasks)) as advance, context.recorder.timed("rollout"):

            def on_done(case: Case) -> None:
                wrapped = case.task.wrappers
                done.append((keep(case, context.folder / "rigged") if wrapped else case.task, case.record()))
                advance()

            rigger = Rigger(context.recipe, context.seed())
            rigger.rig(
                tasks, rollouts_for_rigger(context.rollouts, context.recipe), on_done, seen, ranks.on_main_process
            )
        done = ranks.on_main_process(lambda: sorted(done, key=lambda each: each[0].name))
        for task, record in done:
            if task.wrappers:
                pool.rewrap(task)
            elif record["decision"] != "error":
                pool.unwrap(task.name)
        records = [record for _, record in done]
        context.recorder.write("rigging", records)
        decisions = Counter(record["decision"] for record in records)
        counts = {name: decisions[name] for name in ("accepted", "rejected", "unchanged", "error")}
        cost = {"rollouts": sum(r["rollouts"] for r in records), "rollouts_reused": sum(map(len, seen.values()))}
        context.recorder.log("rig", {"tasks": len(tasks), **counts, **cost})
        _log.info("%s: %d of %d tasks are wrapped", context.name, counts["accepted"], len(tasks))
        return state

    def _choose(self) -> list[str]:
        """Those that training always or never solved, the best known first. Before any training, any."""
        context = self._context
        outcomes = {name: context.pool.latest(name) for name in context.pool.entries}
        tried = any(attempts for _, attempts in outcomes.values())
        names = [name for name, (passes, n) in outcomes.items() if passes in (0, n) and (n or not tried)]
        names = [name for name in names if context.pool.is_due(name)]
        names.sort(key=lambda name: (-outcomes[name][1], context.seed(name)))
        return context.pool.admitted(names, self._config.max_tasks)

    def _training_rollouts(self, names: Collection[str]) -> Mapping[str, Sequence[Trajectory]]:
        """The latest of the bare tasks, from the last stage that trained, if that was RPR. SFT changes too much."""
        latest: dict[str, deque[Trajectory]] = defaultdict(lambda: deque(maxlen=self._context.recipe.rig.rollouts))
        trained = [folder for folder in self._context.earlier if (folder / "actor").exists()]
        if trained and trained[-1].name.startswith("rpr-"):
            with (trained[-1] / "episodes.atif.jsonl").open(encoding="utf-8") as lines:
                for document in map(json.loads, lines):
                    if document["extra"]["termrise"]["task"] in names:
                        attempt = read_atif(document).trajectory
                        if attempt.scaffold == Scaffold.name and not attempt.wrappers:
                            latest[attempt.task].append(attempt)
        return {name: list(attempts) for name, attempts in latest.items()}
