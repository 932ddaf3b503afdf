"""`termrise eval`: several runs over the same tasks, each attempt kept as soon as it ends."""

import logging
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field

from ...configs.redaction import masked
from ...configs.schema import Recipe
from ...envs.folders import claimed
from ...envs.progress import Progress
from ...envs.tasks.read import Broken, refuse_inside
from ...envs.tasks.task import Task
from ...envs.trajectory import Trajectory, Verdict
from ..models.hardware import Hardware
from ..ranks import Ranks
from ..rollout.episode import Episode
from ..run.records import Evaluation, Rate
from ..samplers.inference import check_inference, start_inference
from .benchmark import Benchmark, ready_benchmark
from .eval_dir import EvalDir
from .evaluate import TrialResult, eval_job, rate_of, summarise
from .intervals import pass_at
from .migration import adopt_unversioned
from .versions import version_of

_log = logging.getLogger(__name__)


class BenchmarkResult(Evaluation):
    """The result of `termrise eval`, over all the tasks that it was given."""

    model: str
    taught_by: list[str]
    runs: list[float]
    """The pass rate of each repeat."""
    pass_at: dict[str, float]
    timeout_share: float
    error_share: float
    skipped: int
    unplayable: dict[str, str]
    """By name, why a task cannot be read, built or run. It counts as not passed."""
    doubts: dict[str, str]
    """By name, why the gate would keep a task out of training."""
    admitted: Rate | None
    """Without the tasks that are unplayable or doubted."""
    trained_on: list[str]
    held_out: Rate | None
    """Without the tasks that the model has trained on."""
    requests: dict[str, int] = {}
    attempts: list[dict[str, Any]] = Field(exclude=True, repr=False)


@dataclass(frozen=True)
class BenchmarkRun:
    recipe: Recipe
    tasks: Sequence[Task]
    broken: Sequence[Broken]
    repeats: int
    out: Path | None
    taught_by: Sequence[str]
    trained_on: Collection[str]
    """The names of the tasks that the model trained on."""

    def run(self, hardware: Hardware | None, progress: Progress) -> BenchmarkResult:
        """Without `hardware`, the model is the recipe's endpoint."""
        recipe, ranks = self.recipe, hardware.ranks if hardware else Ranks()
        check_inference(recipe, hardware)
        if self.trained_on:
            _log.warning("the model trained on %d of these tasks, so those are not held out", len(self.trained_on))
        with ExitStack() as stack:
            store = ranks.on_main_process(lambda: self._open(stack))
            benchmark = ranks.on_main_process(
                lambda: ready_benchmark(self.tasks, self.broken, recipe.sandboxes, progress)
            )
            due = ranks.on_main_process(lambda: self._due(store, benchmark))
            about = {}

            async def attempt(wanted: tuple[Task, int]) -> None:
                task, run = wanted
                store.keep(task, run, await rollouts.episode(eval_job(task, recipe, run)))

            if due:
                rollouts = stack.enter_context(start_inference(recipe, hardware, self.out))
                with progress("evaluation", len(due)) as advance:
                    rollouts.map(attempt, due, advance).result()
                about = {} if hardware else {"requests": dict(rollouts.policy.client.counts)}
            return ranks.on_main_process(lambda: self._finish(store, benchmark, about))

    @property
    def _runs(self) -> range:
        return range(1, self.repeats + 1)

    def _open(self, stack: ExitStack) -> EvalDir:
        if self.out:
            refuse_inside(self.out.expanduser().resolve(), self.tasks)  # each attempt would change the task
        folder = self.out or stack.enter_context(tempfile.TemporaryDirectory())
        store = EvalDir(stack.enter_context(claimed(folder, "evaluation", "--out")), self.recipe)
        store.begin()
        return store

    def _due(self, store: EvalDir, benchmark: Benchmark) -> list[tuple[Task, int]]:
        tasks = [task for task in benchmark.tasks if task.name not in benchmark.unplayable]
        adopt_unversioned(store, tasks, self._runs, self.recipe.sandboxes)
        wanted = [(task, run) for run in self._runs for task in tasks]
        due = [each for each in wanted if not (log := store.find(*each)) or log.trajectory.verdict.outcome == "error"]
        if len(due) < len(wanted):
            _log.info("%d of %d attempts are in %s already", len(wanted) - len(due), len(wanted), store.path)
        return due

    def _finish(self, store: EvalDir, benchmark: Benchmark, about: dict[str, Any]) -> BenchmarkResult:
        attempts, tokens = [], []
        for run, task in product(self._runs, benchmark.tasks):
            if log := store.find(task, run) if task.steps else None:
                episode = Episode(log.trajectory, (), log.retries)
                tokens += [] if log.reply_tokens is None else [log.reply_tokens]
            else:
                verdict = Verdict("error", reason=benchmark.unplayable[task.name])
                episode = Episode(Trajectory(task.name, task.family, "", "plain", (), "error", verdict), ())
            attempts.append(TrialResult("test", task, episode, run))
        records = [
            {
                "name": attempt.task.name,
                "family": attempt.task.family,
                "run": attempt.run,
                **attempt.episode.trajectory.verdict.record(),
                "stop": attempt.episode.trajectory.stop,
                "doubt": benchmark.doubts.get(attempt.task.name),
                "trained_on": attempt.task.name in self.trained_on,
            }
            for attempt in attempts
        ]
        about |= {"reply_tokens": fmean(tokens) if tokens else None, "attempts": records}
        result = BenchmarkResult.model_validate(self._summary(attempts, benchmark) | about)
        store.finish(result.as_dict(), records, {task.name: version_of(task) for task in benchmark.tasks})
        return result

    def _summary(self, attempts: Sequence[TrialResult], benchmark: Benchmark) -> dict[str, Any]:
        def rate_without(names: Collection[str]) -> Rate | None:
            rest = [attempt for attempt in attempts if attempt.task.name not in names]
            return rate_of(rest) if rest else None

        summary, runs = summarise(attempts, self.recipe).as_dict(), self._runs
        passes = Counter(attempt.task.name for attempt in attempts if attempt.passed)
        return summary | {
            "model": masked(self.recipe.model.name),
            "taught_by": list(self.taught_by),
            "runs": [fmean(attempt.passed for attempt in attempts if attempt.run == run) for run in runs],
            "pass_at": {str(k): sum(pass_at(k, n, self.repeats) for n in passes.values()) / summary["n"] for k in runs},
            "timeout_share": summary["limit/time"],
            "error_share": summary["errors"] / len(attempts),
            "skipped": len(benchmark.unplayable),
            "unplayable": benchmark.unplayable,
            "doubts": benchmark.doubts,
            "admitted": rate_without(benchmark.doubts.keys() | benchmark.unplayable.keys()),
            "trained_on": sorted(self.trained_on),
            "held_out": rate_without(self.trained_on),
        }
