"""Grades the state that an agent leaves."""

import posixpath
import re
from dataclasses import replace

from ...configs.sandbox import SandboxConfig
from ..sandbox.contract import Sandbox
from ..tasks.task import Step, Task
from .allowlist import DENIED, VerifierAllowlist, allowlists_of, inventories_of, may_be_denied
from .hooks import Hook, find_foreign_link
from .known import Known, is_plain
from .report import Grade, VerifierReport, conclude, tampered
from .suite import read_suite
from .trial import Terms, Trials


async def grade(sandbox: Sandbox, task: Task, index: int, config: SandboxConfig, ours: int = 0) -> Grade:
    """`ours` counts the processes in the sandbox that are termrise's own, and so no server of the agent's.

    Most episodes leave no process and touch nothing of the verifier's. Those need just one run of the tests.
    """
    step, snapshot = task.steps[index], await sandbox.snapshot()
    trials = Trials(sandbox, step, config, replace(snapshot, running=max(0, snapshot.running - ours)))

    async def allowlist() -> VerifierAllowlist:
        return (await allowlists_of(task, config))[index]

    async def judge(reading: VerifierReport, terms: Terms) -> Grade:
        known = Known() if _speaks_for_itself(reading, trials, step) else (await allowlist()).known
        edited = {posixpath.basename(hook.path) for hook in terms.hooks if hook not in terms.withheld}
        return conclude(reading, known.without(edited), step, config)

    climbs = any(".." in (change.link or "") for change in snapshot.changes)
    suspect = climbs or await trials.hooks(None)
    inventory = (await inventories_of(task, config))[index] if suspect else None
    if reason := find_foreign_link(snapshot.changes, inventory.links if inventory else {}):
        return tampered(reason, config.reward_key)
    hooks = await trials.hooks(inventory) if inventory else []
    if trials.guarded and (path := _sourced_spy(trials, hooks)):
        return tampered(f"{path}, which the tests source, names the verifier's folders", config.reward_key)
    terms = _terms(await allowlist(), hooks, step) if hooks or trials.snapshot.running else Terms()
    reading = await trials.run(terms)
    doubtful = may_be_denied(reading) and (task.has_reference or DENIED.search(reading.output))
    if doubtful and (confine := (await allowlist()).confine) < terms.confine:
        reading = await trials.run(terms := replace(terms, confine=confine))
    result = await judge(reading, terms)
    # Where no guard was inside pytest, what that loads by itself must not be what made it pass.
    unguarded = reading.evidence.source != "guard" and (
        reading.evidence.source == "output" or reading.evidence.unconfined
    )
    if result.verdict.success and unguarded and await trials.hooks(None, guarded=False):
        hooks = await trials.hooks((await inventories_of(task, config))[index], guarded=False)
        if (stricter := _terms(await allowlist(), hooks, step)).withheld != terms.withheld:
            result = await judge(await trials.run(terms := stricter), terms)
    if not result.verdict.success:
        return _naming_withheld(result, terms)
    # The tests must also pass on all that the agent did, or they would not see damage to a withheld file.
    # A server is spared that second run, since the first has changed its state.
    if terms.withheld and not (trials.snapshot.running and terms.exposure):
        whole = await judge(await trials.run(terms := replace(terms, withheld=())), terms)
        return result if whole.verdict.success else whole
    return result


def _terms(allowlist: VerifierAllowlist, hooks: list[Hook], step: Step) -> Terms:
    def allowed(hook: Hook) -> bool:
        return hook.unit in allowlist.trusted or hook.is_asked_for(step.instruction, allowlist.proven)

    return Terms(hooks, [hook for hook in hooks if not allowed(hook)], allowlist.exposure, allowlist.confine)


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
