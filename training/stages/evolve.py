"""Evolution within a run: as a stage, or beside RPR's steps, ahead of need."""

import asyncio
import logging
import shutil
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future

from ...configs.errors import MachineError, UserError
from ...configs.stages import EvolveStageConfig
from ...envs.logs.rows import read_rows
from ...envs.synthesis.author.estimate import estimate
from ...envs.synthesis.author.files import size_of
from ...envs.synthesis.evolve.evolver import NEEDS_AUTHOR, EvolutionResult, Evolver
from ...envs.synthesis.evolve.roots import Measured, balanced, measure
from ...envs.wrappers.stack import is_eased
from ..rollout.metrics import Metrics
from ..stage import StageContext, State
from ..stopping import asked

_log = logging.getLogger(__name__)
_AFTER_SIGNAL_S = 60  # a slow author must not keep the weights from being saved


class BackgroundEvolver:
    """The main process evolves in the background. All ranks take the children into their pools at the same points."""

    def __init__(self, context: StageContext) -> None:
        self._obstructed: list[str] = []
        self._context, self._out = context, context.folder / "evolved"
        self._evolver = Evolver(context.recipe, self._out, context.evaluator.overlap)
        self._running: dict[Future[None], list[str]] = {}
        self._results: list[EvolutionResult] = []
        self._begun: set[str] = set()
        self._told: set[str] = set()

    def state_dict(self) -> list[str]:
        """The tasks that cannot be evolved, so that a resumed stage does not try them again."""
        return self._obstructed

    def load_state_dict(self, state: list[str]) -> None:
        self._obstructed, self._begun = state, set(state)

    def needs_author(self, name: str) -> bool:
        """Whether the task cannot be evolved for lack of one."""
        return not self._evolver.author and not self._evolver.can_evolve(self._context.pool.task(name))

    def start(self, names: Sequence[str], generations: int = 1, on_result: Callable[[], None] = lambda: None) -> None:
        pool, names = self._context.pool, [name for name in names if name not in self._begun]
        self._begun.update(names)
        if not names or not self._context.hardware.ranks.is_main_process:
            return
        kin, leaves = [pool.task(other) for name in names for other in pool.lineage(name)], list(map(pool.task, names))

        def note(result: EvolutionResult) -> None:
            self._results.append(result)
            on_result()

        async def evolve() -> None:
            self._evolver.know(kin)
            if self._evolver.author and not all(task.has_reference for task in leaves):
                self._evolver.measured |= await asyncio.to_thread(self._attempts)
            await self._evolver.evolve([(task, generations) for task in leaves], note)

        self._running[self._context.rollouts.in_background(evolve())] = names

    def take(self, wait: bool, must_succeed: bool = False) -> Metrics:
        """Adds the children so far. Unless it `must_succeed`, an author's failure is only a warning."""
        context = self._context
        with context.recorder.timed("evolve"):
            results = context.hardware.ranks.on_main_process(lambda: self._finished(wait, must_succeed))
        context.pool.add((result.child.task, result.child.checks) for result in results if result.child)
        context.pool.barren |= {result.parent for result in results if not result.child and not result.obstacle}
        context.recorder.write("births", (result.record() for result in results))
        self._obstructed += [result.parent for result in results if result.obstacle and not result.tries]
        for result in results:
            if result.obstacle:
                self._warn(result.parent, result.obstacle)
        children = sum(bool(result.child) for result in results)
        tokens = sum(result.cost.get("tokens", 0) for result in results)
        cost = {"author_tokens": tokens} if self._evolver.author else {}
        return {"children": children, "childless": len(results) - children, **cost}

    def _attempts(self) -> dict[str, Measured]:
        """Those of the policy and of any teacher so far. A pass can serve as a reference solution."""
        files = (folder / "episodes.atif.jsonl" for folder in (*self._context.earlier, self._context.folder))
        return measure(read_rows([str(file) for file in files if file.exists()], self._context.recipe.sandbox))

    def _finished(self, wait: bool, must_succeed: bool) -> list[EvolutionResult]:
        patience_s = _AFTER_SIGNAL_S
        while wait and patience_s > 0 and futures.wait(self._running, 1).not_done:
            patience_s -= bool(asked())
        for future in [future for future in self._running if future.done()]:
            names = self._running.pop(future)
            try:
                future.result()
            except (MachineError, UserError) as error:
                if must_succeed:
                    raise
                self._warn(names[0], str(error))
                self._begun -= set(names)
        if not self._running:
            shutil.rmtree(self._out / ".work", ignore_errors=True)
        results = [self._results.pop(0) for _ in range(len(self._results))]
        self._begun -= {
            result.parent for result in results if result.obstacle and result.tries
        }  # the author was at fault
        return sorted(results, key=lambda result: (result.child.task.generation if result.child else 0, result.parent))

    def _warn(self, name: str, reason: str) -> None:
        if reason not in self._told and len(self._told) < 10:
            self._told.add(reason)
            others = " (and any like it)" if reason == NEEDS_AUTHOR else ""
            _log.warning("%s: %s%s is not evolved: %s", self._context.name, name, others, reason)


class EvolveStage:
    Config = EvolveStageConfig

    def __init__(self, config: EvolveStageConfig, context: StageContext) -> None:
        self._config, self._context = config, context

    def run(self, state: State) -> State:
        config, context, pool = self._config, self._context, self._context.pool
        names = [name for name in pool.leaves() if config.which == "all" or self._is_mastered(name)]
        names, families = sorted(names, key=context.seed), {name: pool.entries[name].family for name in names}
        evolver = BackgroundEvolver(context)
        if config.max_tasks:
            names = sorted(balanced(names, families), key=evolver.needs_author)
        names = pool.admitted(names, config.max_tasks)
        if author := context.recipe.author:
            cost = estimate((size_of(pool.task(name).path), config.generations) for name in names)
            _log.info("%s: %s", context.name, cost.describe(author.token_budget))
        with context.recorder.progress(context.name, len(names) * config.generations) as advance:
            evolver.start(names, config.generations, advance)
            metrics = evolver.take(wait=True, must_succeed=True)
        context.recorder.log("evolve", {"parents": len(names), **metrics, "pool/tasks": len(pool)})
        _log.info("%s: %d lineages had %d children", context.name, len(names), metrics["children"])
        return state

    def _is_mastered(self, name: str) -> bool:
        passes, attempts = self._context.pool.latest(name)
        return passes > self._context.recipe.pool.advance_above * attempts and not is_eased(
            self._context.pool.task(name)
        )
