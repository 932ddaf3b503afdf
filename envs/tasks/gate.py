"""Admission to the pool: the reference solution passes, and doing nothing fails."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...configs.errors import UserError
from ...configs.schema import Sandbox as SandboxConfig
from ..env import TaskEnv
from ..sandbox.contract import SandboxError
from ..trajectory import Verdict
from .task import Task


@dataclass(frozen=True)
class Admission:
    name: str
    ok: bool
    reason: str = ""
    proven: bool = False
    checks: int = 0
    """How many checks the task's verifier reports, from which rewards get their divisors."""


async def play(
    task: Task, config: SandboxConfig, *, reference: bool = False, script: str = "", fixed_dates: bool = False
) -> tuple[Verdict, str]:
    """The verdict and the output after the reference solution, a script, or nothing."""
    env = TaskEnv(task, config, fixed_dates)
    try:
        await env.reset()
        result = await env.play_reference() if reference else await env.play(script) if script else None
        return await env.verify(), result.output if result else ""
    except SandboxError as error:
        return Verdict("error", reason=f"the sandbox failed: {error}"), ""
    finally:
        await env.close()


async def gate(task: Task, config: SandboxConfig, fixed_dates: bool = False) -> Admission:
    if leak := _leak(task):
        return Admission(task.name, False, leak)
    try:
        untouched, _ = await play(task, config, fixed_dates=fixed_dates)
        if untouched.outcome != "fail":
            reason = "doing nothing passes" if untouched.success else f"error when untouched: {untouched.reason}"
            return Admission(task.name, False, reason)
        if task.solution is None:
            return Admission(task.name, True, "unproven: it has no reference solution", checks=untouched.total)
        solved, output = await play(task, config, reference=True, fixed_dates=fixed_dates)
    except UserError as error:
        return Admission(task.name, False, str(error))
    if not solved.success:
        said = f"; its output ends: {output.strip()[-300:]}" if output.strip() else ""
        return Admission(task.name, False, f"the reference solution does not pass: {solved.reason}{said}")
    return Admission(task.name, True, proven=True, checks=solved.total)


def gate_all(
    tasks: Sequence[Task], config: SandboxConfig, on_done: Callable[[], None], fixed_dates: bool = False
) -> list[Admission]:
    async def run() -> list[Admission]:
        slots = asyncio.Semaphore(min(32, 2 * len(os.sched_getaffinity(0))))

        async def one(task: Task) -> Admission:
            async with slots:
                admission = await gate(task, config, fixed_dates)
            on_done()
            return admission

        return await asyncio.gather(*map(one, tasks))

    return asyncio.run(run())


def _leak(task: Task) -> str | None:
    """Data files are left out: tests often hold their own copy of an input."""
    secrets = [task.tests / "test.sh", *task.tests.rglob("test_*.py"), *task.path.glob("solution/solve.sh")]
    by_size = {secret.stat().st_size: secret for secret in secrets if secret.is_file() and secret.stat().st_size}
    for copy in task.copies:
        for file in (copy.source, *copy.source.rglob("*")):
            secret = by_size.get(file.stat().st_size) if file.is_file() else None
            if secret and secret.read_bytes() == file.read_bytes():
                return f"the agent can read {secret.relative_to(task.path)}, as {file.relative_to(task.path)}"
    return None
