"""Observe, diagnose, write, validate; then accept, refine or reject. The policy is a black box."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from ....configs.errors import SandboxError
from ....configs.schema import Recipe
from ...concurrency import BackgroundLoop, sandboxes_at_once
from ...gate.gate import idle_passes, unsolved
from ...llm.client import open_author
from ...llm.openai_api import RequestFailed
from ...seeds import derive_seed
from ...tasks.task import Task
from ...trajectory import Trajectory
from ..author.agent import Author
from ..records import RiggingRecord
from .by_author import ByAuthor
from .diagnosis import diagnose
from .from_library import Experience, FromLibrary
from .trial import Measurement, Writer

Wanted = list[tuple[Task, int]]
RollOut = Callable[[Wanted], Sequence[Trajectory]]
"""One attempt for each task and seed."""
_AT_ONCE = 64  # tasks, of which an interruption loses the unfinished
_Search = AsyncGenerator[Wanted, Sequence[Trajectory]]


@dataclass
class Case:
    """One task's way through the rigger."""

    baseline: Measurement
    diagnosis: list[str] = field(default_factory=list)
    trials: list[Measurement] = field(default_factory=list)
    decision: str = "rejected"
    reason: str = ""
    rollouts: int = 0

    @property
    def task(self) -> Task:
        """Wrapped, if a stack was accepted."""
        return self.trials[-1].task if self.decision == "accepted" else self.baseline.task

    def record(self) -> dict[str, Any]:
        return RiggingRecord(
            name=self.task.name,
            decision=self.decision,
            reason=self.reason,
            diagnosis=self.diagnosis,
            wrappers=list(map(str, self.task.wrappers)),
            before=self.baseline.rate,
            after=self.trials[-1].rate if self.decision == "accepted" else None,
            rollouts=self.rollouts,
            trials=[trial.record() for trial in self.trials],
        ).as_dict()


class Rigger:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        self._config, self._sandbox, self._seed = recipe.rig, recipe.sandboxes, seed
        self.author, self._experience = open_author(recipe), Experience()

    def rig(
        self,
        tasks: Sequence[Task],
        roll_out: RollOut,
        on_done: Callable[[Case], None],
        seen: Mapping[str, Sequence[Trajectory]] | None = None,
        on_main_process: Callable[[Callable[[], Wanted]], Wanted] = lambda work: work(),
    ) -> None:
        """Tasks go in step, so that rollouts come in large batches. `seen` has earlier ones of the bare tasks.

        Every rank calls this and rolls out. The main process alone searches, and calls `on_done`.
        """
        cases = [Case(Measurement(task.bare, (seen or {}).get(task.name, ()))) for task in tasks]
        waiting, searches = deque(cases), list[tuple[Case, _Search, int]]()
        self._slots = asyncio.Semaphore(sandboxes_at_once())
        attempts: Sequence[Trajectory] = ()

        async def resume(case: Case, search: _Search, own: list[Trajectory]) -> Wanted:
            try:
                return await (search.asend(own) if own else anext(search))
            except (RequestFailed, SandboxError) as error:
                case.decision, case.reason = "error", str(error)
            except StopAsyncIteration:
                pass
            on_done(case)
            return []

        async def resume_all() -> Wanted:
            if self.author and not attempts:
                await self.author.reach()
            given, wanted = iter(attempts), Wanted()
            while not wanted and (searches or waiting):
                while waiting and len(searches) < _AT_ONCE:
                    searches.append((case := waiting.popleft(), self._search(case), 0))
                requests = await asyncio.gather(
                    *(resume(c, s, [next(given) for _ in range(n)]) for c, s, n in searches)
                )
                searches[:] = [(c, s, len(asked)) for (c, s, _), asked in zip(searches, requests, strict=True) if asked]
                wanted = [each for asked in requests for each in asked]
            return wanted

        with closing(BackgroundLoop()) as loop:
            while wanted := on_main_process(lambda: loop.submit(resume_all()).result()):
                attempts = roll_out(wanted)

    async def _search(self, case: Case) -> _Search:
        config, task = self._config, case.baseline.task
        if (lacking := config.rollouts - len(case.baseline.attempts)) > 0:
            case.baseline = Measurement(task, [*case.baseline.attempts, *(yield self._request(case, task, lacking))])
        case.diagnosis = diagnose(case.baseline.graded)
        if 2 * len(case.baseline.graded) < config.rollouts:
            case.decision, case.reason = "error", _first_error(case.baseline)
            return
        if config.low <= case.baseline.rate <= config.high:
            case.decision, case.reason = "unchanged", "its pass rate is in the band already"
            return
        writer = self._writer(case)
        case.reason = f"no stack of {config.rounds} was in the band"
        for _ in range(config.rounds):
            stack = await writer.write()
            case.diagnosis = writer.diagnosis
            if not stack:
                case.reason = "no wrapper that suits it brought it into the band"
                return
            trial = await self._untried(replace(task, wrappers=stack))
            while count := self._more(trial):
                trial = Measurement(trial.task, [*trial.attempts, *(yield self._request(case, trial.task, count))])
            if outages := [a for a in trial.attempts if a.verdict.outcome == "error" and a.stop != "wrapper"]:
                raise RequestFailed(outages[0].verdict.reason)  # which says nothing about the stack
            case.trials.append(trial := await self._judged(trial))
            decision = await writer.decide(trial)
            if decision == "accept" and trial.in_band and not trial.flaw:
                case.decision, case.reason = "accepted", ""
                return
            if decision == "reject":
                case.reason = "the author rejected it, or gave no decision"
                return

    def _writer(self, case: Case) -> Writer:
        if self.author:
            author = Author(self.author, self._sandbox, derive_seed(self._seed, case.task.name))
            return ByAuthor(case.baseline, self._config, author)
        return FromLibrary(case.baseline, self._config, self._experience)

    def _request(self, case: Case, task: Task, count: int) -> Wanted:
        """Each with a seed that no earlier rollout had."""
        case.rollouts += count
        return [(task, derive_seed(self._seed, task.name, case.rollouts - number)) for number in range(count)]

    async def _untried(self, task: Task) -> Measurement:
        async with self._slots:
            return Measurement(task, flaw=await idle_passes(task, self._sandbox))

    def _more(self, trial: Measurement) -> int:
        """Half of `rollouts`; the other half if they differ; as many again if all are near the band."""
        config, done = self._config, len(trial.attempts)
        half, slack = max(2, config.rollouts // 2), 1 / config.rollouts
        if trial.flaw or len(trial.graded) < done or done >= 2 * config.rollouts:
            return 0
        if done < config.rollouts:
            return half if not done else config.rollouts - done if 0 < trial.rate < 1 else 0
        return config.rollouts if 0 < trial.rate < 1 and config.low - slack <= trial.rate <= config.high + slack else 0

    async def _judged(self, trial: Measurement) -> Measurement:
        config = self._config
        if trial.flaw or len(trial.graded) < len(trial.attempts):
            return replace(trial, flaw=trial.flaw or _first_error(trial))
        if len(trial.attempts) < 2 * config.rollouts or not config.low <= trial.rate <= config.high:
            return trial
        async with self._slots:
            if flaw := await unsolved(trial.task, self._sandbox):  # then a pass of the policy's must replay
                best = min((a for a in trial.attempts if a.verdict.success), key=lambda a: len(a.commands))
                trial = replace(trial, task=replace(trial.task, witness=tuple(best.commands)))
                flaw = await unsolved(trial.task, self._sandbox)
        return replace(trial, flaw=flaw, in_band=True)


def _first_error(trial: Measurement) -> str:
    return next(attempt.verdict.reason for attempt in trial.attempts if attempt.verdict.outcome == "error")
