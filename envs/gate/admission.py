"""Takes tasks through the gate, after preparing those that need it, and says which were left out."""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from ...configs.errors import MachineError, UserError
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ..concurrency import run_all, sandboxes_at_once
from ..dedup.overlap import Overlap
from ..dedup.siblings import stems
from ..progress import Progress
from ..runtime.images.prepare import Preparer
from ..runtime.images.source import ImageError
from ..sandbox.choice import choose, needs_preparing
from ..storage import write_record
from ..tasks.read import Broken
from ..tasks.task import Split, Task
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
    splits: Mapping[Split, Sequence[Task]],
    broken: Sequence[Broken],
    recipe: Recipe,
    progress: Progress,
    record: Path | None,
    generated: Collection[str] = (),
) -> tuple[dict[Split, list[Task]], dict[str, int]]:
    """All at once, for a command that needs them all: the admitted tasks of each split, and each one's checks."""
    held_out, train = [t for split in splits if split != "train" for t in splits[split]], splits.get("train", ())
    reasons = overlaps(train, held_out, recipe.tasks.overlap_words, train)
    broken = [*broken, *(Broken(*each) for each in reasons.items())]
    splits = {s: [t if s == "train" else t.bare for t in group if t.name not in reasons] for s, group in splits.items()}
    tasks = [task for group in splits.values() for task in group]

    async def one(task: Task) -> ValidationResult:
        admission = await validator.admit(task)
        advance()
        return admission

    with closing(TaskValidator(recipe.sandboxes, generated)) as validator, progress("gate", len(tasks)) as advance:
        admissions = run_all(map(one, tasks))
    if record:
        write_record(record, {"gated": list(map(asdict, admissions)), "unread": list(map(asdict, broken))})
    report(admissions, broken, record)
    usable = {each.name: each for each in admissions if each.ok or each.fit_unwrapped}
    admitted = {
        split: [task if usable[task.name].ok else task.bare for task in group if task.name in usable]
        for split, group in splits.items()
    }
    refuse_empty(admitted, recipe)
    return admitted, {name: each.checks for name, each in usable.items()}


def refuse_empty(admitted: Mapping[Split, Sequence[Task]], recipe: Recipe) -> None:
    for split, tasks in admitted.items():
        if not tasks and (split in ("train", "test") or (split == "validation" and recipe.steer)):
            raise UserError(f"tasks.path: the gate admitted no {split} task; `termrise tasks check` gives the reasons")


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


def overlaps(
    tasks: Sequence[Task], held_out: Sequence[Task], words: int | None, train: Sequence[Task]
) -> dict[str, str]:
    """Why each of `tasks` that overlaps a held-out one is kept out of `train`."""
    if not tasks:
        return {}
    overlap, stem_of = Overlap(held_out, words, train), stems([*held_out, *train]) if words else {}
    siblings = {stem_of[task.lineage]: task for task in held_out if task.lineage in stem_of}

    def reason(task: Task) -> str:
        sibling = siblings.get(stem_of.get(task.lineage, ""))
        found = next(filter(None, map(overlap.of_task, with_chained(task))), "")
        return found or (f"it is a sibling of the held-out {sibling.name}" if sibling else "")

    reasons = {task.name: why for task in tasks if (why := reason(task))}
    if len(reasons) == len(train):
        first = next(iter(reasons.values()))
        raise UserError(f"tasks.overlap_words: every training task overlaps ({first}); set it to null to allow that")
    return reasons
