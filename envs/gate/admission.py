"""Takes tasks through the gate, after preparing those that need it, and says which were left out."""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from ...configs.errors import MachineError, UserError
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ..concurrency import run_all, sandboxes_at_once
from ..progress import Progress
from ..runtime.images.prepare import Preparer
from ..runtime.images.source import ImageError
from ..sandbox.choice import choose, needs_preparing
from ..tasks.read import Broken
from ..tasks.task import Task
from ..wrappers.stack import with_chained
from .gate import REPEATS, ValidationResult, gate

_log = logging.getLogger(__name__)
_NAMED = 10
_OUTAGE_WAITS_S = (0.0, 5.0, 30.0)
UNPREPARED = "it cannot be prepared"


class TaskValidator:
    """Serves one event loop. The tasks named in `generated` get only the gate's basic checks."""

    def __init__(self, config: SandboxConfig, generated: Collection[str] = ()) -> None:
        self._config, self._generated, self._preparer = config, generated, Preparer(config)
        self._slots = asyncio.Semaphore(sandboxes_at_once())
        self._builds = ThreadPoolExecutor(sandboxes_at_once(), "prepare")

    async def admit(self, task: Task) -> ValidationResult:
        if problem := await self.prepare(task):
            return ValidationResult(task.name, False, problem)
        for wait_s in _OUTAGE_WAITS_S:
            await asyncio.sleep(wait_s)
            async with self._slots:
                admission = await gate(task, self._config, 0 if task.name in self._generated else REPEATS)
            if not admission.transient:
                return admission
        raise MachineError(f"{task.name} cannot be gated: {admission.reason}. Mend that, and the same command goes on")

    async def prepare(self, task: Task) -> str:
        """Why the task cannot run for want of its image, or nothing."""
        return await asyncio.wrap_future(self._builds.submit(self._prepare, task))

    def close(self) -> None:
        self._builds.shutdown(wait=False, cancel_futures=True)

    def _prepare(self, task: Task) -> str:
        try:
            for part in with_chained(task):
                if needs_preparing(part, self._config):
                    self._preparer.prepare(part)
        except (ImageError, MachineError) as error:  # the second, if there is no builder
            return "" if runs_unprepared(task, self._config) else f"{UNPREPARED}: {error}"
        except UserError as error:
            return str(error)
        return ""


def runs_unprepared(task: Task, config: SandboxConfig) -> bool:
    """Whether the host's programs may stand in for its image. The gate then shows if they do."""
    try:
        return choose(task, config).kind == "bubblewrap"
    except UserError:
        return False


def admit(
    tasks: Sequence[Task], broken: Sequence[Broken], recipe: Recipe, progress: Progress, generated: Collection[str] = ()
) -> list[Task]:
    """All at once, for a command that needs them all. One whose wrappers are unfit comes back without them."""

    async def one(task: Task) -> ValidationResult:
        result = await validator.admit(task)
        advance()
        return result

    with closing(TaskValidator(recipe.sandboxes, generated)) as validator, progress("gate", len(tasks)) as advance:
        results = run_all(map(one, tasks))
    report(results, broken, None)
    usable = [t if r.ok else t.bare for t, r in zip(tasks, results, strict=True) if r.ok or r.fit_unwrapped]
    if not usable:
        raise UserError("the gate admitted no task; `termrise tasks check` gives the reasons")
    return usable


def report(admissions: Sequence[ValidationResult], broken: Sequence[Broken], record: Path | None) -> None:
    """With a `record`, which has them all, only the first few that are skipped are named."""
    usable = [each for each in admissions if each.ok or each.fit_unwrapped]
    for each in (each for each in admissions if each.fit_unwrapped):
        _log.warning("%s goes without its wrappers: %s", each.name, each.reason)
    skipped = [*broken, *(Broken(each.name, each.reason) for each in admissions if not (each.ok or each.fit_unwrapped))]
    for task in skipped[:_NAMED] if record else skipped:
        _log.warning("skipped %s: %s", task.name, task.reason)
    listed, unproven = f"; {record} has them all" if record and skipped else "", sum(not a.proven for a in usable)
    _log.info("%d tasks admitted (%d unproven), %d skipped%s", len(usable), unproven, len(skipped), listed)
    for where, count in Counter(each.sandbox for each in usable).most_common(_NAMED):
        _log.info("%d tasks run in %s", count, where)
