"""Evolution within a run: as a stage, or beside RPR's steps, ahead of need."""

import logging
import shutil
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future

from ...configs.errors import MachineError, UserError
from ...configs.stages import EvolveStage
from ...envs.synthesis.evolve.evolver import NEEDS_AUTHOR, Birth, Evolver
from ...envs.wrappers.stack import is_eased
from ..rollout.episode import Metrics
from ..stage import Context, State
from ..stopping import asked

_log = logging.getLogger(__name__)
_AFTER_SIGNAL_S = 60  # a slow author must not keep the weights from being saved


class Grower:
    """The lead evolves in the background. All ranks take the children into their pools at the same points."""

    def __init__(self, context: Context, obstructed: list[str]) -> None:
        """`obstructed` gains the tasks that cannot be evolved, so that a resumed stage does not try them again."""
        self._obstructed = obstructed
        self._context, self._out = context, context.folder / "evolved"
        self._evolver = Evolver(context.recipe, self._out, context.overlap)
        self._running: dict[Future[None], list[str]] = {}
        self._born: list[Birth] = []
        self._begun = set(obstructed)
        self._told: set[str] = set()

    def start(self, names: Sequence[str], generations: int = 1, on_birth: Callable[[], None] = lambda: None) -> None:
        pool, names = self._context.pool, [name for name in names if name not in self._begun]
        self._begun.update(names)
        if not names or not self._context.hardware.ranks.lead:
            return
        kin, leaves = [pool.task(other) for name in names for other in pool.lineage(name)], list(map(pool.task, names))

        def note(birth: Birth) -> None:
            self._born.append(birth)
            on_birth()

        async def evolve() -> None:
            self._evolver.know(kin)
            await self._evolver.evolve([(task, generations) for task in leaves], note)

        self._running[self._context.rollouts.in_background(evolve())] = names

    def take(self, wait: bool, must_succeed: bool = False) -> Metrics:
        """Adds the children so far. Unless it `must_succeed`, an author's failure is only a warning."""
        context = self._context
        with context.tracker.timed("evolve"):
            births = context.hardware.ranks.on_lead(lambda: self._finished(wait, must_succeed))
        context.pool.add((birth.child.task, birth.child.checks) for birth in births if birth.child)
        context.pool.barren |= {birth.parent for birth in births if not birth.child and not birth.obstacle}
        context.keep("births", (birth.record() for birth in births))
        self._obstructed += [birth.parent for birth in births if birth.obstacle and not birth.tries]
        for birth in births:
            if birth.obstacle:
                self._warn(birth.parent, birth.obstacle)
        children = sum(bool(birth.child) for birth in births)
        return {"children": children, "childless": len(births) - children}

    def _finished(self, wait: bool, must_succeed: bool) -> list[Birth]:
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
        births = [self._born.pop(0) for _ in range(len(self._born))]
        self._begun -= {birth.parent for birth in births if birth.obstacle and birth.tries}  # the author was at fault
        return sorted(births, key=lambda birth: (birth.child.task.generation if birth.child else 0, birth.parent))

    def _warn(self, name: str, reason: str) -> None:
        if reason not in self._told and len(self._told) < 10:
            self._told.add(reason)
            others = " (and any like it)" if reason == NEEDS_AUTHOR else ""
            _log.warning("%s: %s%s is not evolved: %s", self._context.name, name, others, reason)


class Evolve:
    def __init__(self, config: EvolveStage, context: Context) -> None:
        self._config, self._context = config, context

    def run(self, state: State) -> State:
        config, context, pool = self._config, self._context, self._context.pool
        names = [name for name in pool.leaves() if config.which == "all" or self._is_mastered(name)]
        names = pool.admitted(sorted(names, key=context.seed), config.max_tasks)
        grower = Grower(context, [])
        with context.tracker.progress(context.name, len(names) * config.generations) as advance:
            grower.start(names, config.generations, advance)
            metrics = grower.take(wait=True, must_succeed=True)
        context.tracker.log(context.name, "evolve", {"parents": len(names), **metrics, "pool/tasks": len(pool)})
        _log.info("%s: %d lineages had %d children", context.name, len(names), metrics["children"])
        return state

    def _is_mastered(self, name: str) -> bool:
        passes, attempts = self._context.pool.latest(name)
        return passes > self._context.recipe.pool.advance_above * attempts and not is_eased(
            self._context.pool.task(name)
        )
