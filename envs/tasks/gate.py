"""Admission to the pool: the reference solution passes, doing nothing fails, and cheats fail."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ...configs.errors import UserError
from ...configs.sandbox import Sandbox as SandboxConfig
from ..concurrency import sandboxes_at_once
from ..digests import digest_file
from ..env import TaskEnv
from ..sandbox.choice import choose, prepared
from ..sandbox.contract import SandboxError
from ..trajectory import Verdict
from ..verifier.cheats import cheats
from ..verifier.guide import guides_of
from ..verifier.report import ALL_SKIPPED, NO_NETWORK
from ..wrappers.kinds import WrapperError
from ..wrappers.stack import open_env
from .memory import Memory
from .task import Script, Task

REPEATS = 3


@dataclass(frozen=True)
class Admission:
    name: str
    ok: bool
    reason: str = ""
    proven: bool = False
    checks: int = 0
    """How many checks the task's verifier reports, from which rewards get their divisors."""
    sandbox: str = ""
    """Where the task runs, and why."""
    fit_unwrapped: bool = False
    """Whether only its wrappers are at fault."""


class _Rejected(Exception):
    pass


async def play(
    task: Task, config: SandboxConfig, *, reference: bool = False, script: str = "", commands: Sequence[str] = ()
) -> tuple[Verdict, str]:
    """The verdict and the output after the reference solution, a script, commands or nothing, at each step."""
    output = ""
    try:
        async with AsyncExitStack() as cleanup:
            env = open_env(task, config)
            cleanup.push_async_callback(env.close)
            instruction: str | None = await env.reset()
            while instruction is not None:
                if played := env.current.solution if reference else script and Script((), script):
                    result = await env.play(played)
                    output += result.output + ("[timed out]" if result.timed_out else "")
                output += (await env.step(commands)).text if commands else ""
                instruction = await env.advance()
            verdict = await env.verify()
    except SandboxError as error:
        return Verdict(
            "error", reason=str(error) if isinstance(error, WrapperError) else f"the sandbox failed: {error}"
        ), ""
    if not verdict.success and config.network.agent == "none" and (cause := NO_NETWORK.search(output)):
        fix = f"the agent tried to use the network ({cause[0]}), which needs sandbox.network.agent"
        verdict = replace(verdict, reason=f"{verdict.reason}; {fix}")
    return verdict, output


async def gate(task: Task, config: SandboxConfig, repeats: int = REPEATS, fresh: bool = False) -> Admission:
    """The audit, whose admissions are remembered. With no `repeats`, one run each of nothing and the reference."""
    admission = await _gate_bare(task.bare, config, repeats, fresh)
    if admission.ok and task.wrappers and (reason := await idle_passes(task, config) or await unsolved(task, config)):
        return replace(admission, ok=False, reason=reason, fit_unwrapped=True)
    return admission


async def idle_passes(task: Task, config: SandboxConfig) -> str:
    """Why a wrapped task is unfit even before it is tried, or nothing."""
    try:
        untouched, _ = await play(task, config)
    except UserError as error:  # a chained task that no sandbox can run
        return str(error)
    return {"pass": "under its wrappers, doing nothing passes", "error": untouched.reason, "fail": ""}[
        untouched.outcome
    ]


async def unsolved(task: Task, config: SandboxConfig) -> str:
    """Why a wrapped task is not known to be solvable, or nothing. One with no solution is unproven, as it is bare."""
    if not (task.witness or task.has_reference):
        return ""
    solved, output = await play(task, config, reference=not task.witness, commands=task.witness)
    fix = "put commands that solve it under `solution` in its wrappers' file"
    return (
        ""
        if solved.success
        else f"under its wrappers it is not solved ({output.strip()[-200:] or solved.reason}); {fix}"
    )


async def _gate_bare(task: Task, config: SandboxConfig, repeats: int, fresh: bool) -> Admission:
    where = ""
    try:
        choice = choose(task, config)
        where = f"{choice.kind}: {choice.why}"
        memory = Memory(task, config, f"audits/{repeats}")
        if not fresh and (kept := memory.recall()):
            return replace(Admission(**kept), name=task.name, sandbox=where)
        found = await (_audit(task, config, repeats, fresh) if repeats else _quickly(task, config))
        admission = replace(found, sandbox=where)
    except (_Rejected, UserError, SandboxError) as error:
        return Admission(task.name, False, str(error), sandbox=where)
    memory.keep(asdict(admission))
    return admission


def gate_all(
    tasks: Sequence[Task],
    config: SandboxConfig,
    on_done: Callable[[], None],
    repeats: int = REPEATS,
    fresh: bool = False,
    generated: Collection[str] = (),
) -> list[Admission]:
    """The tasks named in `generated` get only the basic checks, since their families are audited as a whole."""

    async def run() -> list[Admission]:
        slots = asyncio.Semaphore(sandboxes_at_once())

        async def one(task: Task) -> Admission:
            async with slots:
                admission = await gate(task, config, 0 if task.name in generated else repeats, fresh)
            on_done()
            return admission

        return await asyncio.gather(*map(one, tasks))

    return asyncio.run(run())


async def _quickly(task: Task, config: SandboxConfig) -> Admission:
    """For one step whose tests leave no trace, a single sandbox serves both checks."""
    env, reference = TaskEnv(task, config), task.steps[0].solution
    try:
        await env.reset()
        if reference and (await env.verify()).outcome == "fail":
            await env.play(reference)
            if (solved := await env.verify()).success:
                return Admission(task.name, True, proven=True, checks=solved.total)
    finally:
        await env.close()
    return await _basics(task, config)  # which gives the reason


async def _basics(task: Task, config: SandboxConfig) -> Admission:
    untouched, _ = await play(task, config)
    if untouched.outcome != "fail":
        raise _Rejected("doing nothing passes" if untouched.success else f"error when untouched: {untouched.reason}")
    if not task.has_reference:
        return Admission(task.name, True, "unproven: it has no reference solution", checks=untouched.total)
    solved = await _solve(task, config, "the reference solution does not pass")
    return Admission(task.name, True, proven=True, checks=solved.total)


async def _audit(task: Task, config: SandboxConfig, repeats: int, fresh: bool) -> Admission:
    await _refuse_secrets(task, config)
    if fresh:
        await guides_of(task, config, fresh=True)
    admission = await _basics(task, config)
    for run in range(2, repeats + 1) if admission.proven else ():
        await _solve(task, config, f"flaky: the reference solution passed, and then failed on run {run}")
    outputs = {path: new for guide in await guides_of(task, config) for path, new in guide.outputs.items()}
    for name, script in cheats(outputs).items():
        if (await play(task, config, script=script))[0].success:
            raise _Rejected(f"a cheat passes: {name}")
    return admission


async def _solve(task: Task, config: SandboxConfig, failure: str) -> Verdict:
    solved, output = await play(task, config, reference=True)
    if not solved.success:
        said = f"; its output ends: {output.strip()[-300:]}" if output.strip() else ""
        raise _Rejected(f"{failure}: {solved.reason}{said}")
    if solved.reason == ALL_SKIPPED:
        raise _Rejected(f"no test ran for the reference solution: {ALL_SKIPPED}")
    return solved


async def _refuse_secrets(task: Task, config: SandboxConfig) -> None:
    """Looks through the agent's sandbox for copies. Data is left out: tests often hold their own copy of an input."""
    scripts = [script for step in task.steps for script in (step.tests, step.solution) if script]
    secrets = [file for script in scripts for file in script.files if _is_secret(file)]
    by_digest = {digest_file(file): file for file in secrets}
    sizes = " -o ".join(f"-size {size}c" for size in {file.stat().st_size for file in secrets} or {0})
    # The host's own programs are most of the search, and hold a task only if it is kept among them.
    on_host = choose(task, config).kind == "bubblewrap" and not prepared(task, config)
    skipped = "-path /usr -prune -o" if on_host and not task.path.is_relative_to("/usr") else ""
    search = f"find / -xdev {skipped} -type f \\( {sizes} \\) -exec sha256sum {{}} + 2>/dev/null"
    env = TaskEnv(task, config.model_copy(update={"max_output_bytes": 1 << 22}))
    try:
        await env.reset()
        listed = await env.play(Script((), search))
    except SandboxError as error:
        raise _Rejected(f"the sandbox failed: {error}") from error
    finally:
        await env.close()
    for found, _, path in (line.partition("  ") for line in listed.output.split("\n")):
        if found in by_digest:
            raise _Rejected(f"the agent can read {by_digest[found].relative_to(task.path)}, as {path}")


def _is_secret(file: Path) -> bool:
    named = file.name in ("test.sh", "run-tests.sh", "solve.sh", "solution.sh") or file.match("test_*.py")
    return named and file.stat().st_size > 0
