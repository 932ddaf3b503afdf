"""One run of a step's tests on a snapshot of the agent's work."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...configs.sandbox import SandboxConfig
from ..runtime.images.installs import find_installs
from ..sandbox.contract import Exposure, Sandbox, Snapshot, View
from ..tasks.task import Step
from .guarding import Confinement, guarded, may_run_code
from .hooks import Hook, find_hooks, reserved
from .inventory import Inventory
from .report import VerifierReport, read_run


@dataclass(frozen=True)
class Terms:
    hooks: Sequence[Hook] = ()
    withheld: Collection[Hook] = ()
    """The hooks that the tests do not see. The others count as the verifier's own code."""
    exposure: Exposure = Exposure.NOTHING
    confine: Confinement = Confinement.ALL


class Trials:
    def __init__(self, sandbox: Sandbox, step: Step, config: SandboxConfig, snapshot: Snapshot) -> None:
        self._sandbox, self._step, self._config, self.snapshot = sandbox, step, config, snapshot
        self.guarded = may_run_code(step.tests, snapshot.changes)
        self._used = False

    async def hooks(self, inventory: Inventory | None, guarded: bool = True) -> list[Hook]:
        """An installed package is thousands of changes, which would hold up every other episode."""
        if len(self.snapshot.changes) < 200:
            return find_hooks(self.snapshot, self._step, inventory, guarded)
        return await asyncio.to_thread(find_hooks, self.snapshot, self._step, inventory, guarded)

    async def run(self, terms: Terms) -> VerifierReport:
        reading = await self._run(terms, ())
        # A confined program can make a file or folder at the root, but can use only those that were there before it.
        if reading.evidence.tops and terms.confine == Confinement.ALL and not reading.grade.verdict.success:
            return await self._run(terms, reading.evidence.tops)
        return reading

    async def _run(self, terms: Terms, tops: Collection[str]) -> VerifierReport:
        if self._used:
            self.snapshot = replace(await self._sandbox.snapshot(), running=self.snapshot.running)
        self._used, step, view = True, self._step, self._view(terms)
        if not self.guarded:
            return read_run(await self._sandbox.run_tests(step, view), step, self._config)
        not_work = View(view.withheld | {hook.path for hook in terms.hooks if hook.is_tool}).hides
        files = (change.path for change in self.snapshot.changes if not change.folder and not not_work(change.path))
        with guarded(step.tests, files, terms.confine, tops) as tests:
            return read_run(await self._sandbox.run_tests(step, replace(view, tests=tests)), step, self._config)

    def _view(self, terms: Terms) -> View:
        snapshot, step = self.snapshot, self._step
        paths = {hook.path for hook in terms.withheld} | reserved(snapshot.changes, bool(find_installs(step.tests)))
        env = {}
        if "/etc/ld.so.cache" in paths:  # a library that the agent installed is still found, by its own name only
            given = {**snapshot.env, **step.verifier.env}.get("LD_LIBRARY_PATH")
            env["LD_LIBRARY_PATH"] = f"{given}:/usr/local/lib" if given else "/usr/local/lib"
        return View(frozenset(paths), terms.exposure if snapshot.running else Exposure.NOTHING, env)
