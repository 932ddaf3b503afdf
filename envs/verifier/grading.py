"""Grades the state that an agent leaves."""

import posixpath
import re
from dataclasses import replace
from typing import NamedTuple

from ...configs.sandbox import SandboxConfig
from ..sandbox.contract import Sandbox
from ..tasks.task import Step, Task
from .allowlist import DENIED, VerifierAllowlist, allowlists_of, inventories_of, may_be_denied
from .evidence import Evidence
from .hooks import Hook, find_foreign_link
from .inventory import Inventory
from .known import Known, is_plain
from .report import Grade, VerifierReport, conclude, tampered
from .suite import read_suite
from .trial import Terms, Trials


async def grade(sandbox: Sandbox, task: Task, index: int, config: SandboxConfig, ours: int = 0) -> Grade:
    """`ours` counts the processes in the sandbox that are termrise's own, and so no server of the agent's.

    Most episodes leave no process and touch nothing of the verifier's. Those need just one run of the tests.
    """
    snapshot = await sandbox.snapshot()
    trials = Trials(sandbox, task.steps[index], config, replace(snapshot, running=max(0, snapshot.running - ours)))
    grader = _Grader(task, index, config, trials)

    inventory = await grader.inventory_if_suspect()
    if reason := find_foreign_link(snapshot.changes, inventory.links if inventory else {}):
        return tampered(reason, config.reward_key)
    hooks = await trials.hooks(inventory) if inventory else []
    if trials.guarded and (path := _sourced_spy(trials, hooks)):
        return tampered(f"{path}, which the tests source, names the verifier's folders", config.reward_key)

    run = await grader.run_tests(hooks)
    if run.grade.verdict.success:
        run = await grader.recheck_if_unguarded(run)
    if not run.grade.verdict.success:
        return _naming_withheld(run.grade, run.terms)
    return await grader.confirm_with_nothing_withheld(run)


class _GradedRun(NamedTuple):
    terms: Terms
    evidence: Evidence
    grade: Grade


class _Grader:
    """The steps of `grade`. The allowlist and the inventory take runs of their own, so each is asked for late."""

    def __init__(self, task: Task, index: int, config: SandboxConfig, trials: Trials) -> None:
        self._task, self._index, self._config, self._trials = task, index, config, trials
        self._step = task.steps[index]

    async def inventory_if_suspect(self) -> Inventory | None:
        climbs = any(".." in (change.link or "") for change in self._trials.snapshot.changes)
        return await self._inventory() if climbs or await self._trials.hooks(None) else None

    async def run_tests(self, hooks: list[Hook]) -> _GradedRun:
        """A failure that the guard may have caused gets a second run, if the task is known to need less confinement."""
        terms = await self._terms(hooks) if hooks or self._trials.snapshot.running else Terms()
        reading = await self._trials.run(terms)
        doubtful = may_be_denied(reading) and (self._task.has_reference or DENIED.search(reading.output))
        if doubtful and (confine := (await self._allowlist()).confine) < terms.confine:
            return await self._rerun(replace(terms, confine=confine))
        return await self._judge(reading, terms)

    async def recheck_if_unguarded(self, run: _GradedRun) -> _GradedRun:
        """Where no guard was inside pytest, what that loads by itself must not be what made it pass."""
        unguarded = run.evidence.source != "guard" and (run.evidence.source == "output" or run.evidence.unconfined)
        if not (unguarded and await self._trials.hooks(None, guarded=False)):
            return run
        stricter = await self._terms(await self._trials.hooks(await self._inventory(), guarded=False))
        return await self._rerun(stricter) if stricter.withheld != run.terms.withheld else run

    async def confirm_with_nothing_withheld(self, run: _GradedRun) -> Grade:
        """The tests must also pass on all that the agent did, or they would not see damage to a withheld file.

        A server is spared that second run, since the first has changed its state.
        """
        if not run.terms.withheld or (self._trials.snapshot.running and run.terms.exposure):
            return run.grade
        whole = await self._rerun(replace(run.terms, withheld=()))
        return run.grade if whole.grade.verdict.success else whole.grade

    async def _rerun(self, terms: Terms) -> _GradedRun:
        return await self._judge(await self._trials.run(terms), terms)

    async def _judge(self, reading: VerifierReport, terms: Terms) -> _GradedRun:
        known = Known() if _speaks_for_itself(reading, self._trials, self._step) else (await self._allowlist()).known
        edited = {posixpath.basename(hook.path) for hook in terms.hooks if hook not in terms.withheld}
        return _GradedRun(terms, reading.evidence, conclude(reading, known.without(edited), self._step, self._config))

    async def _terms(self, hooks: list[Hook]) -> Terms:
        allowlist = await self._allowlist()

        def allowed(hook: Hook) -> bool:
            return hook.unit in allowlist.trusted or hook.is_asked_for(self._step.instruction, allowlist.proven)

        return Terms(hooks, [hook for hook in hooks if not allowed(hook)], allowlist.exposure, allowlist.confine)

    async def _allowlist(self) -> VerifierAllowlist:
        return (await allowlists_of(self._task, self._config))[self._index]

    async def _inventory(self) -> Inventory:
        return (await inventories_of(self._task, self._config))[self._index]


def _sourced_spy(trials: Trials, hooks: list[Hook]) -> str | None:
    """Such a file shares the tests' own shell, where the guard cannot confine it."""
    texts = ((hook.path, trials.snapshot.read(hook.path) or b"") for hook in hooks if hook.is_sourced)
    return next((path for path, text in texts if re.search(rb"(?<![\w/.}])/(tests|logs/verifier)\b", text)), None)


def _speaks_for_itself(reading: VerifierReport, trials: Trials, step: Step) -> bool:
    evidence, verdict = reading.evidence, reading.grade.verdict
    if not trials.guarded or (verdict.outcome == "error" and not evidence.tampering):
        return True
    if evidence.source != "guard":
        return evidence.source != "output" and not (evidence.ran_own_programs or evidence.tampering)
    return is_plain(evidence, read_suite(step.tests)) and not (verdict.success and evidence.count("failed"))


def _naming_withheld(result: Grade, terms: Terms) -> Grade:
    named = [hook.path for hook in terms.withheld if "/__pycache__/" not in hook.path and "/.cache/" not in hook.path]
    if not named:
        return result
    more = f" and {len(named) - 3} more" if len(named) > 3 else ""
    reason = f"{result.verdict.reason}; changes that would act on it were withheld: {', '.join(named[:3])}{more}"
    return replace(result, verdict=replace(result.verdict, reason=reason))
