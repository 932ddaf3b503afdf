"""`termrise eval`: several runs over the same tasks, each attempt kept as soon as it ends."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ...configs.schema import Recipe
from ...envs.folders import claimed
from ...envs.logs.read_atif import Log
from ...envs.progress import Progress
from ...envs.tasks.read import Broken
from ...envs.tasks.task import Task
from ..admission import admit
from ..models.hardware import Hardware
from ..players import check_player, start_player
from ..ranks import Ranks
from ..rollout.episode import Episode
from ..store.eval_dir import EvalDir
from .evaluate import Attempt, eval_job, summarise
from .intervals import pass_at

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    recipe: Recipe
    tasks: Sequence[Task]
    broken: Sequence[Broken]
    repeats: int
    out: Path | None
    taught_by: Sequence[str]

    def run(self, hardware: Hardware | None, progress: Progress) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The summary, and a record of each attempt. Without `hardware`, the model is the recipe's endpoint."""
        recipe, ranks = self.recipe, hardware.ranks if hardware else Ranks()
        check_player(recipe, hardware)
        with ExitStack() as stack:
            store = ranks.on_lead(lambda: self._open(stack))
            splits, _ = ranks.on_lead(lambda: admit({"test": self.tasks}, self.broken, recipe, progress, None))
            wanted = [(task, run) for run in range(1, self.repeats + 1) for task in splits["test"]]
            due = ranks.on_lead(lambda: [index for index, each in enumerate(wanted) if _is_due(store.find(*each))])
            if len(due) < len(wanted):
                _log.info("%d of %d attempts are in %s already", len(wanted) - len(due), len(wanted), store.path)
            about = {}

            async def attempt(index: int) -> None:
                task, run = wanted[index]
                store.keep(task, run, await rollouts.episode(eval_job(task, recipe.eval, recipe.run.seed, run)))

            if due:
                rollouts = stack.enter_context(start_player(recipe, hardware, self.out))
                with progress("evaluation", len(due)) as advance:
                    rollouts.map(attempt, due, advance).result()
                about = {} if hardware else {"requests": dict(rollouts.policy.client.counts)}
            return ranks.on_lead(lambda: self._finish(store, wanted, about))

    def _open(self, stack: ExitStack) -> EvalDir:
        folder = self.out or stack.enter_context(tempfile.TemporaryDirectory())
        store = EvalDir(stack.enter_context(claimed(folder, "evaluation", "--out")), self.recipe)
        store.begin()
        return store

    def _finish(
        self, store: EvalDir, wanted: Sequence[tuple[Task, int]], about: dict[str, Any]
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        attempts, tokens = [], []
        for task, run in wanted:
            log = store.find(task, run)
            assert log
            attempts.append(Attempt("test", task, Episode(log.trajectory, (), log.retries), run))
            tokens += [] if log.reply_tokens is None else [log.reply_tokens]
        summary, runs = summarise(attempts), range(1, self.repeats + 1)
        passes = Counter(attempt.task.name for attempt in attempts if attempt.passed)
        summary |= {
            "model": self.recipe.model.name,
            "taught_by": list(self.taught_by),
            "runs": [fmean(attempt.passed for attempt in attempts if attempt.run == run) for run in runs],
            "pass_at": {str(k): sum(pass_at(k, n, self.repeats) for n in passes.values()) / summary["n"] for k in runs},
            "timeout_share": summary["limit/time"],
            "error_share": summary["errors"] / len(attempts),
            "reply_tokens": fmean(tokens) if tokens else None,
            "skipped": len(self.tasks) + len(self.broken) - summary["n"],
            **about,
        }
        records = []
        for attempt in attempts:
            task, trajectory = attempt.task, attempt.episode.trajectory
            names = {"name": task.name, "family": task.family, "run": attempt.run}
            records.append({**names, **trajectory.verdict.record(), "stop": trajectory.stop})
        store.finish(summary, records)
        return summary, records


def _is_due(log: Log | None) -> bool:
    return log is None or log.trajectory.verdict.outcome == "error"
