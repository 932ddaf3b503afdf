"""What grading learns of a task from two runs in which no agent has a part: doing nothing, and the reference."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from ...configs.sandbox import SandboxConfig
from ..attempts.attempt import open_attempt
from ..runtime import scratch
from ..sandbox.cache import TaskCache
from ..sandbox.contract import PROGRAM_FOLDERS, Exposure, Snapshot, View
from ..tasks.task import Task
from ..trajectory import Verdict
from .evidence import Evidence
from .guarding import Confinement
from .hooks import RUNNERS, Hook
from .inventory import SCRIPT, Inventory, read_inventory
from .known import Known, know
from .report import OUT_OF_TIME, VerifierReport, conclude
from .suite import read_suite
from .trial import Terms, Trials

Fact = TypeVar("Fact", bound=BaseModel)
_NOT_OUTPUTS = (*PROGRAM_FOLDERS, "solution", "logs", "var", "run")
_BROAD_UNITS = ("python", "start-up code", "shell settings")
_MAX_TRIALS = 6
DENIED = re.compile(r"Permission denied|EACCES")
_learned: dict[str, list[BaseModel]] = {}
_studying: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Lock]] = WeakKeyDictionary()


class VerifierAllowlist(BaseModel):
    """For one step. Until a reference has passed, the instruction says what may change, and servers are reachable."""

    untouched: Verdict
    evidence: Evidence
    """Of the run on the untouched task, without its results."""
    solved: Verdict | None = None
    """The reference's verdict."""
    solution_output: str = ""
    known: Known
    trusted: frozenset[str] = frozenset()
    """The kinds of hook that the reference cannot pass without."""
    exposure: Exposure = Exposure.ALL
    confine: Confinement = Confinement.ALL
    """Less if the tests themselves, or the reference, need a file that the guard would keep from them."""
    outputs: dict[str, bool] = {}
    """The files that the reference fills, and whether each is new."""

    @property
    def is_guarded(self) -> bool:
        """Whether the guard sees each check, and confines all of the agent's code."""
        return self.known.guarded and self.confine == Confinement.ALL and not self.evidence.unconfined

    @property
    def proven(self) -> bool:
        return bool(self.solved and self.solved.success)


async def allowlists_of(task: Task, config: SandboxConfig, fresh: bool = False) -> list[VerifierAllowlist]:
    async def study() -> list[VerifierAllowlist]:
        return [await _study(task, index, config) for index in range(len(task.steps))]

    def is_final(allowlist: VerifierAllowlist) -> bool:
        return allowlist.untouched.outcome != "error" and allowlist.proven == task.has_reference

    return await _once(TaskCache(task, config, "guides"), VerifierAllowlist, study, is_final, fresh)


async def inventories_of(task: Task, config: SandboxConfig) -> list[Inventory]:
    async def study() -> list[Inventory]:
        inventories = []
        async with open_attempt(task, config) as attempt:
            for step in task.steps:
                listing = replace(step, tests=replace(step.tests, command=SCRIPT), collect=())
                async with attempt.to_grade(listing) as sandbox:
                    await sandbox.snapshot()
                    inventories.append(read_inventory((await sandbox.run_tests(listing, View())).output))
        return inventories

    return await _once(TaskCache(task, config, "inventories"), Inventory, study, lambda _: True)


def may_be_denied(reading: VerifierReport) -> bool:
    """Whether the tests may have failed because the guard kept a file from one of their programs."""
    return not reading.grade.verdict.success and reading.evidence.ran_agents_code


async def _once(
    cache: TaskCache,
    kind: type[Fact],
    study: Callable[[], Awaitable[list[Fact]]],
    is_final: Callable[[Fact], bool],
    fresh: bool = False,
) -> list[Fact]:
    key = f"{kind.__name__} {cache.key}"
    async with _studying.setdefault(asyncio.get_running_loop(), defaultdict(asyncio.Lock))[key]:
        if not fresh and key not in _learned and (kept := cache.recall()):
            _learned[key] = [kind.model_validate(fact) for fact in kept["steps"]]
        if fresh or key not in _learned:
            facts = await study()
            if all(map(is_final, facts)):
                cache.keep({"steps": [fact.model_dump(mode="json") for fact in facts]})
            _learned[key] = list(facts)
    return [fact for fact in _learned[key] if isinstance(fact, kind)]


async def _study(task: Task, index: int, config: SandboxConfig) -> VerifierAllowlist:
    step, suite, terms = task.steps[index], read_suite(task.steps[index].tests), Terms(exposure=Exposure.ALL)
    async with _state(task, index, config, solved=False) as (trials, _):
        untouched = await trials.run(terms)
        scratch.check_room()
        if untouched.grade.verdict.outcome == "error" and untouched.grade.verdict.reason != OUT_OF_TIME:
            untouched = await trials.run(terms)  # a passing fault must not decide how every episode is graded
        lines = untouched.output.split("\n") if may_be_denied(untouched) else []
        if any(DENIED.search(line) and re.search(r"/(tests|logs/verifier)\b", line) for line in lines):
            untouched = await trials.run(terms := replace(terms, confine=Confinement.IMPORTS))
    known = know(suite, untouched.evidence, None)
    allowlist = VerifierAllowlist(
        untouched=conclude(untouched, known, step, config).verdict,
        evidence=untouched.evidence.model_copy(update={"results": []}),
        known=known,
        confine=terms.confine,
    )
    if not task.has_reference:
        return allowlist
    allowlist, solved = await _least_needed(task, index, allowlist, config)
    if solved.grade.verdict.success:
        known = know(suite, untouched.evidence, solved.evidence)
    return allowlist.model_copy(update={"known": known, "solved": conclude(solved, known, step, config).verdict})


async def _least_needed(
    task: Task, index: int, allowlist: VerifierAllowlist, config: SandboxConfig
) -> tuple[VerifierAllowlist, VerifierReport]:
    """The least that the tests must share with the reference, and trust of it, for it to pass."""
    readings: dict[tuple[frozenset[str], Exposure, Confinement], VerifierReport] = {}
    async with _state(task, index, config, solved=True) as (trials, output):
        snapshot, guarded = trials.snapshot, allowlist.evidence.source == "guard"
        if hooks := await trials.hooks(None, guarded):
            hooks = await trials.hooks((await inventories_of(task, config))[index], guarded)
        # Merely running a program leaves caches, which vouch for nothing.
        units = frozenset(hook.unit for hook in hooks if "/__pycache__/" not in hook.path)
        facts = {"solution_output": output.strip()[-300:], "outputs": _outputs(snapshot, hooks)}
        allowlist = allowlist.model_copy(update=facts | {"trusted": units - RUNNERS})

        async def run(trusted: frozenset[str], exposure: Exposure, confine: Confinement) -> VerifierReport:
            terms = Terms(hooks, [hook for hook in hooks if hook.unit not in trusted], exposure, confine)
            if not exposure:
                return await trials.run(terms)
            async with _state(task, index, config, solved=True) as (anew, _):  # tests change a server's state
                return await anew.run(terms)

        async def passes(exposure: Exposure, confine: Confinement, trusted: frozenset[str]) -> bool:
            terms = trusted, exposure, confine
            if terms not in readings:  # once more after an error, so that a passing fault does not widen the trust
                first = await run(*terms)
                readings[terms] = first if first.grade.verdict.outcome != "error" else await run(*terms)
            return readings[terms].grade.verdict.success

        for confine in (level for level in reversed(Confinement) if level <= allowlist.confine):
            for exposure in Exposure if snapshot.running else [Exposure.NOTHING]:
                trusted = await _least_trust(units, partial(passes, exposure, confine))
                if trusted is not None:
                    found = {"trusted": trusted, "exposure": exposure, "confine": confine}
                    return allowlist.model_copy(update=found), readings[trusted, exposure, confine]
            if not may_be_denied(last := list(readings.values())[-1]):
                break
    return allowlist, last


async def _least_trust(
    units: frozenset[str], passes: Callable[[frozenset[str]], Awaitable[bool]]
) -> frozenset[str] | None:
    """The units that the reference needs, or None if it fails with all. The most powerful are dropped first."""
    if await passes(frozenset()):
        return frozenset()
    if not await passes(units):
        return None
    singles = sorted(units - RUNNERS, key=lambda unit: (unit not in _BROAD_UNITS, not unit.startswith("/"), unit))
    for dropped in (RUNNERS, *({unit} for unit in singles[:_MAX_TRIALS])):
        if await passes(units - dropped):
            units -= dropped
    return units


@asynccontextmanager
async def _state(task: Task, index: int, config: SandboxConfig, solved: bool) -> AsyncIterator[tuple[Trials, str]]:
    """The task at a step, before or after its reference solution, and what that printed."""
    step = task.steps[index]
    async with open_attempt(task, config) as attempt:
        output = await attempt.solve(task.steps[: index + solved])
        if not solved:
            await attempt.begin(step)
        async with attempt.to_grade(step) as sandbox:
            yield Trials(sandbox, step, config, await sandbox.snapshot()), output


def _outputs(snapshot: Snapshot, hooks: Sequence[Hook]) -> dict[str, bool]:
    hides = View(frozenset(hook.path for hook in hooks if hook.is_tool)).hides
    files = (change for change in snapshot.changes if change.size and not (change.folder or change.link))
    own = [file for file in files if file.path.split("/")[1] not in _NOT_OUTPUTS and not hides(file.path)]
    return {file.path: file.kind == "added" for file in sorted(own, key=lambda file: file.path.count("/"))[:50]}
