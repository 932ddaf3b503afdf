"""Takes the selected workspaces through the sandbox, the author and the gate."""

import json
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ....configs.errors import Outage, SandboxError, UserError
from ....configs.sandbox import SandboxConfig
from ...concurrency import sandboxes_at_once, together
from ...gate.gate import gate
from ...llm.client import BadReply, LLMClient
from ...llm.openai_api import ContextFull, RequestFailed
from ...progress import Progress
from ...seeds import derive_seed
from ...tasks.write import Draft, write_task
from ..author.agent import Author, Rejected
from .complete import complete, judge
from .dropped import NO_ANSWER, Dropped
from .environment import WorkspaceEnvironment
from .fidelity import measure
from .from_log import task_from_log, try_out
from .intake import HeldOut
from .ledger import Ledger
from .modes import cross, intent, multi_round, single
from .options import Mode, Options
from .pairing import language_of, nearest, terms_of
from .replay.workspace import load, save
from .rounds import as_draft

_PARTNERS = 3
# Logs come in more shapes than any code foresees, and one must not end the work on thousands.
_OF_ONE_LOG = (Dropped, Rejected, RequestFailed, Outage, ValueError, LookupError, TypeError)


@dataclass(frozen=True)
class TaskBuilder:
    out: Path
    replays: Path
    ledger: Ledger
    config: SandboxConfig
    held_out: HeldOut
    author: LLMClient | None
    options: Options

    async def run(self, progress: Progress) -> None:
        """Every workspace is completed before any task is written, since a task can span two."""
        await self._each(progress, "workspaces", "twins", "replayed", self._best_of)
        if self.author:
            await self._each(progress, "tasks", "name", "sufficient", self._write_tasks)

    async def _each(
        self, progress: Progress, what: str, column: str, reached: str, work: Callable[[str], Awaitable[None]]
    ) -> None:
        total, keys = self.ledger.waiting(column, reached)
        if total and self.author:
            await self.author.reach()  # a mistake in its settings must not be taken for one log's

        async def worker() -> None:
            for key in keys:
                await work(key)
                advance()

        count = self.author.config.concurrency if self.author else sandboxes_at_once()
        with progress(what, total) as advance:
            await together(worker() for _ in range(count))

    async def _best_of(self, twins: str) -> None:
        """Tries the logs of one request, from the one that shows most, until one is kept."""
        ledger = self.ledger
        while True:
            ledger.drop_twins(twins)
            if not (name := ledger.best_twin(twins)):
                return
            trail = {"reached": "selected"}
            try:
                env = WorkspaceEnvironment(load(self.replays / name), self.config, self.options.install)
                await (self._with_author if self.author else self._without_author)(env, name, trail)
            except _OF_ONE_LOG as error:
                if not (dropped := _for_good(error)):
                    ledger.update(name, reason=NO_ANSWER, detail=str(error))
                    return
                ledger.update(name, **trail, reason=dropped.reason, detail=dropped.detail, final=True)

    async def _without_author(self, env: WorkspaceEnvironment, name: str, trail: dict[str, str]) -> None:
        env = await env.under_git()
        fidelity, effect = await try_out(env)
        self.ledger.update(name, fidelity=fidelity.score)
        if fidelity.broken or fidelity.score < self.options.min_fidelity:
            detail = f"fidelity {fidelity.score:.2f}; {fidelity.broken or fidelity.worst}"
            raise Dropped("it does not replay faithfully", detail)
        trail["reached"] = "faithful"
        await self._admit(env, await task_from_log(env, f"{name}-log", effect), name, "log", fidelity.score)
        self.ledger.enter_mode(name, "log")
        self.ledger.update(name, reached="gated", reason="", detail="", final=True)

    async def _with_author(self, env: WorkspaceEnvironment, name: str, trail: dict[str, str]) -> None:
        env = await complete(env, self._agent(name))
        trail["reached"] = "completed"
        await judge(env, self._agent(name))
        workspace = env.workspace
        async with (await env.under_git()).open() as session:
            fidelity = (await measure(workspace.steps, session)).score
        save(workspace, self.replays / name / "completed")
        found = {"language": language_of(workspace), "terms": json.dumps(terms_of(workspace)), "fidelity": fidelity}
        self.ledger.update(name, reached="sufficient", reason="", detail="", **found)

    async def _write_tasks(self, name: str) -> None:
        ledger = self.ledger
        env = WorkspaceEnvironment(load(self.replays / name / "completed"), self.config, self.options.install)
        finished = {mode for mode, (_, _, final) in ledger.modes(name).items() if final}
        for mode in (mode for mode in self.options.modes if mode not in finished):
            try:
                await self._write_task(env, name, mode)
                ledger.enter_mode(name, mode)
            except _OF_ONE_LOG as error:
                dropped = _for_good(error) or Dropped(NO_ANSWER, str(error))
                ledger.enter_mode(name, mode, dropped.reason, dropped.detail, final=dropped.reason != NO_ANSWER)
        results = list(ledger.modes(name).values())
        reason, detail, final = min(results, key=lambda result: (result[2], bool(result[0])))
        ledger.update(name, reached="sufficient" if reason else "gated", reason=reason, detail=detail, final=final)

    async def _write_task(self, env: WorkspaceEnvironment, name: str, mode: Mode) -> None:
        agent, env = self._agent(name), await env.under_git()
        if mode == "cross":
            env, only = await cross(env, agent, map(load, self._partners(env, name)))
            rounds = [only]
        elif mode == "rounds":
            rounds = await multi_round(env, agent)
        else:
            rounds = [await (intent if mode == "intent" else single)(env, agent)]
        await self._admit(env, as_draft(env, f"{name}-{mode}", rounds), name, mode, self.ledger.fidelity(name))

    def _partners(self, env: WorkspaceEnvironment, name: str) -> Iterator[Path]:
        others = self.ledger.partners(name, language_of(env.workspace))
        return (self.replays / other / "completed" for other in nearest(terms_of(env.workspace), others)[:_PARTNERS])

    def _agent(self, name: str) -> Author:
        assert self.author
        return Author(self.author, self.config, derive_seed(self.options.seed, name))

    async def _admit(self, env: WorkspaceEnvironment, draft: Draft, name: str, mode: str, fidelity: float) -> None:
        """Only a task that passes the gate appears in the folder."""
        workspace = env.workspace
        metadata = {
            "family": workspace.family or "rebuilt",
            "origin": "rebuilt",
            "lineage": workspace.task or name,
            "log": name,
            "mode": mode,
            "fidelity": round(fidelity, 3),
            "partial_files": sum(file.state == "partial" for file in workspace.files),
            "stand_in_files": len(env.stand_ins),
        }
        draft = replace(draft, metadata=metadata)
        with tempfile.TemporaryDirectory() as folder:
            try:
                task = await env.write(draft, Path(folder))
            except Outage:
                raise
            except (UserError, SandboxError) as error:
                raise Dropped("the gate rejects it", str(error)) from error
            if why := self.held_out.overlap.of_task(task):
                raise Dropped("it overlaps an evaluation task", why)
            if (admission := await gate(task, self.config)).transient:
                raise Outage(admission.reason)
            if not admission.ok:
                raise Dropped("the gate rejects it", admission.reason)
        write_task(draft, self.out)


def _for_good(error: Exception) -> Dropped | None:
    """None if another try may do better."""
    if isinstance(error, BadReply | ContextFull):
        return Dropped("the author gave no usable reply", str(error))
    if isinstance(error, Rejected):
        reason, _, detail = str(error).partition(": ")
        return Dropped(reason, detail)
    if isinstance(error, RequestFailed | Outage):
        return None
    return error if isinstance(error, Dropped) else Dropped("it cannot be rebuilt", repr(error))
