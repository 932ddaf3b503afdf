"""Rewriting a helped success: plan a runbook, screen it, re-execute it afresh, audit the result."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from ....configs.stages import RewriteConfig
from ...prompts import prompt
from ...rollout.episode import Episode
from ...rollout.examples import demonstrate
from ...rollout.loop import Job
from ...rollout.messages import Sampling
from ...rollout.metrics import episode_metrics
from ...rollout.stream import Memo
from ...run.trained_on import PLANNER
from ...stage import StageContext
from .audit import audit_by_rule
from .discover import Success
from .runbook import Guided, Runbook, extract_runbook, parse_runbook
from .screen import screen_by_rule
from .writers import CUT, make_writer, objection

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScreenedRunbook:
    source: Success
    runbook: Runbook


class Rewriter:
    def __init__(self, config: RewriteConfig, context: StageContext, funnel: Counter[str]) -> None:
        self._config, self._context, self._funnel = config, context, funnel
        settings = (context.rollouts.policy, context.recipe.endpoint, config)
        self._planner, self._judge = make_writer(config.planner, *settings), make_writer(config.judge, *settings)

    def plan_and_screen(self, successes: Sequence[Success]) -> list[ScreenedRunbook]:
        """The runbooks that pass the screen. Extraction has only one to give for each success."""
        context = self._context
        wanted = [success for success in successes for _ in range(self._config.runbooks if self._planner else 1)]
        with (
            context.recorder.progress(f"{context.name} runbooks", len(wanted)) as advance,
            context.recorder.timed("plan"),
        ):
            memo = _memo(("plan", [success.episode.trajectory for success in wanted]), list[tuple[Runbook, str | None]])
            drafts = context.rollouts.map(self._draft, list(enumerate(wanted)), advance, memo).result()
        plans = []
        for success, screened in zip(wanted, drafts, strict=True):
            for runbook, reason in screened:
                self._funnel.update(runbooks=1, runbooks_screened=int(reason is None))
                record = {"step": "screen", "task": success.task.name, "runbook": runbook.text, "rejected": reason}
                context.recorder.write("rewrites", [record])
                if reason is None:
                    plans.append(ScreenedRunbook(success, runbook))
        if cut := sum(CUT in (reason or "") for screened in drafts for _, reason in screened):
            advice = "raise rewrite.max_tokens, or rewrite.max_thinking_tokens for a thinking model"
            _log.warning("%s: %d runbooks were lost because a reply was cut off; %s", context.name, cut, advice)
        return plans

    def execute_and_audit(self, plans: Sequence[ScreenedRunbook]) -> list[Episode]:
        """The re-executions that pass the verifier and the audit."""
        config, context = self._config, self._context
        guided = partial(Guided, stepwise=config.show == "stepwise")
        examples = []
        if config.examples:
            examples = demonstrate(context.rollouts.protocol, lambda example, _: guided(extract_runbook(example)))
        rounds, each = (config.executions, 1) if config.until_accepted else (1, config.executions)
        accepted: list[Episode] = []
        for number in range(rounds):
            tries = [plan for plan in plans for _ in range(each)]
            if not tries:
                break
            jobs = []
            for index, plan in enumerate(tries):
                task = plan.source.task
                seed = context.seed("execution", number, task.name, index)
                jobs.append(Job(task, seed, Sampling(config.temperature), partial(guided, plan.runbook), examples))
            with context.recorder.progress(f"{context.name} re-execution", len(jobs)) as advance:
                episodes = context.collector.play(jobs, advance)
            audited = list(zip(tries, episodes, (job.seed for job in jobs), strict=True))
            memo = _memo(("audit", number, [episode.trajectory for episode in episodes]), str | None)
            reasons = context.rollouts.map(self._audit, audited, lambda: None, memo).result()
            kept = [self._accepts(episode, reason) for episode, reason in zip(episodes, reasons, strict=True)]
            accepted += [episode for episode, keep in zip(episodes, kept, strict=True) if keep]
            plans = [plan for plan, keep in zip(tries, kept, strict=True) if not keep]
            context.recorder.log("execution", episode_metrics(episodes))
        return accepted

    async def _draft(self, numbered: tuple[int, Success]) -> list[tuple[Runbook, str | None]]:
        """Each runbook that was written, with the screen's reason to reject it."""
        number, success = numbered
        source = success.episode.read_trajectory()
        rejected, reason, screened = "", None, []
        for revision in range(self._config.revisions + 1 if self._planner else 1):
            seed = self._context.seed("plan", source.task, number, revision)
            if self._config.planner == "endpoint":
                self._context.recorder.note_teacher(PLANNER)
            if self._planner:
                written = await self._planner(
                    prompt("rsr/plan", trajectory=source, rejected=rejected, reason=reason), seed
                )
                runbook, cut = parse_runbook(written.text.strip()), written.cut
            else:
                runbook, cut = extract_runbook(source), False
            if (reason := screen_by_rule(runbook, source)) and cut:
                reason += f"; {CUT}"
            if reason is None and self._judge:
                question = prompt("rsr/screen", instruction=source.instruction, runbook=runbook.text)
                reason = await objection(self._judge, question, seed)
            screened.append((runbook, reason))
            if reason is None:
                break
            rejected = runbook.text
        return screened

    async def _audit(self, attempt: tuple[ScreenedRunbook, Episode, int]) -> str | None:
        """The reason to reject a re-execution that passed, or None. One that failed is not audited, and is dropped."""
        plan, episode, seed = attempt
        if not episode.trajectory.verdict.success:
            return None
        if not episode.trainable:
            return "its harness never called the model"
        redone = episode.read_trajectory()
        if len(episode.counts.replies) > sum(
            1 + len(turn.handoff.asides if turn.handoff else ()) for turn in redone.turns
        ):
            return "it ends within a summary, which cannot be audited"
        reason = audit_by_rule(redone, plan.source.episode.read_trajectory(), plan.runbook)
        if reason is None and self._judge:
            reason = await objection(self._judge, prompt("rsr/audit", trajectory=redone), seed)
        return reason

    def _accepts(self, episode: Episode, reason: str | None) -> bool:
        redone = episode.trajectory
        self._funnel.update(executions=1, executions_passed=int(redone.verdict.success))
        if not redone.verdict.success:
            return False
        self._funnel.update(executions_audited=int(reason is None))
        if self._context.hardware.ranks.is_main_process:  # which alone need read the commands
            record = {"step": "audit", "task": redone.task, "commands": redone.commands, "rejected": reason}
            self._context.recorder.write("rewrites", [record])
        return reason is None


def _memo(about: object, shape: Any) -> Memo[Any]:
    adapter = TypeAdapter(shape)
    return Memo(about, adapter.dump_python, adapter.validate_python)
