"""Admission to the pool: the reference solution passes, doing nothing fails, and cheats fail."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, replace

from ...configs.errors import Outage, SandboxError, UserError
from ...configs.sandbox import SandboxConfig
from ..concurrency import run_all, sandboxes_at_once
from ..env import TaskEnv
from ..sandbox.cache import TaskCache
from ..sandbox.choice import choose
from ..tasks.task import Script, Task
from ..trajectory import Verdict
from ..verifier.allowlist import VerifierAllowlist, allowlists_of
from ..verifier.report import NO_NETWORK
from ..wrappers.kinds import WrapperError
from ..wrappers.stack import open_env
from .cheats import cheats
from .defects import why_never_passes
from .leaks import find_leak

REPEATS = 3
CHEAT_PASSES = "a cheat passes"
_UNSOLVED = "the reference solution does not pass"


@dataclass(frozen=True)
class ValidationResult:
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
    transient: bool = False
    """Whether the host or a service failed, so that the rejection says nothing of the task."""


class _Rejected(Exception):
    """For a cause that may pass, such as a busy machine."""


class _Unfit(_Rejected):
    """For a cause that lies in the task, and so is remembered."""


async def play(
    task: Task, config: SandboxConfig, *, reference: bool = False, script: str = "", commands: Sequence[str] = ()
) -> tuple[Verdict, str]:
    """The verdict and the output after the reference solution, a script, commands or nothing, at each step."""
    try:
        return await _play(task, config, reference, script, commands)
    except Outage as error:
        return Verdict("error", reason=_describe(error)), ""


async def _play(
    task: Task, config: SandboxConfig, reference: bool = False, script: str = "", commands: Sequence[str] = ()
) -> tuple[Verdict, str]:
    """Raises an Outage, since that says nothing of the task."""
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
    except Outage:
        raise
    except SandboxError as error:
        return Verdict("error", reason=_describe(error)), ""
    return _explained(verdict, output, config), output


def _describe(error: SandboxError) -> str:
    if isinstance(error, WrapperError):
        return str(error)
    return f"{'the machine failed' if isinstance(error, Outage) else 'the sandbox failed'}: {error}"


def _explained(verdict: Verdict, output: str, config: SandboxConfig) -> Verdict:
    if verdict.success or config.network.agent != "none" or not (cause := NO_NETWORK.search(output)):
        return verdict
    fix = f"the agent tried to use the network ({cause[0]}), which needs sandbox.network.agent"
    return replace(verdict, reason=f"{verdict.reason}; {fix}")


async def gate(task: Task, config: SandboxConfig, repeats: int = REPEATS, fresh: bool = False) -> ValidationResult:
    """The audit, whose findings are remembered. With no `repeats`, one run each of nothing and the reference."""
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
    if untouched.outcome == "pass":
        return "under its wrappers, doing nothing passes"
    return untouched.reason if untouched.outcome == "error" else ""


async def unsolved(task: Task, config: SandboxConfig) -> str:
    """Why a wrapped task is not known to be solvable, or nothing. One with no solution is unproven, as it is bare."""
    if not (task.witness or task.has_reference):
        return ""
    solved, output = await play(task, config, reference=not task.witness, commands=task.witness)
    if solved.success:
        return ""
    fix = "put commands that solve it under `solution` in its wrappers' file"
    return f"under its wrappers it is not solved ({output.strip()[-200:] or solved.reason}); {fix}"


async def _gate_bare(task: Task, config: SandboxConfig, repeats: int, fresh: bool) -> ValidationResult:
    where = ""
    try:
        choice = choose(task, config)
        where = f"{choice.kind}: {choice.why}"
        cache = TaskCache(task, config, f"audits/{repeats}")
        if not fresh and (kept := cache.recall()):
            return replace(ValidationResult(**kept), name=task.name, sandbox=where)
        found = await (_audit(task, config, repeats, fresh) if repeats else _quickly(task, config))
        admission = replace(found, sandbox=where)
    except _Unfit as error:
        admission = ValidationResult(task.name, False, str(error), sandbox=where)
    except (_Rejected, UserError, SandboxError, OSError) as error:
        reason = _describe(error) if isinstance(error, SandboxError) else str(error)
        return ValidationResult(task.name, False, reason, sandbox=where, transient=isinstance(error, Outage | OSError))
    cache.keep(asdict(admission))
    return admission


def gate_all(
    tasks: Sequence[Task],
    config: SandboxConfig,
    on_done: Callable[[], None],
    repeats: int = REPEATS,
    fresh: bool = False,
    generated: Collection[str] = (),
) -> list[ValidationResult]:
    """The tasks named in `generated` get only the basic checks, since their families are audited as a whole."""

    slots = asyncio.Semaphore(sandboxes_at_once())

    async def one(task: Task) -> ValidationResult:
        async with slots:
            admission = await gate(task, config, 0 if task.name in generated else repeats, fresh)
        on_done()
        return admission

    return run_all(map(one, tasks))


async def _quickly(task: Task, config: SandboxConfig) -> ValidationResult:
    """For one step whose tests leave no trace, a single sandbox serves both checks."""
    env, reference = TaskEnv(task, config), task.steps[0].solution
    try:
        await env.reset()
        if reference and (await env.verify()).outcome == "fail":
            await env.play(reference)
            if (solved := await env.verify()).success:
                return ValidationResult(task.name, True, proven=True, checks=solved.total)
    finally:
        await env.close()
    return _basics(task, await allowlists_of(task, config), config)  # which gives the reason


def _basics(task: Task, allowlists: Sequence[VerifierAllowlist], config: SandboxConfig) -> ValidationResult:
    """A later step may hold of itself once the earlier ones are done."""
    if all(allowlist.untouched.success for allowlist in allowlists):
        raise _Unfit("doing nothing passes")
    for step, allowlist in zip(task.steps, allowlists, strict=True):
        if allowlist.untouched.outcome == "error":
            raise _Rejected(f"error when untouched: {allowlist.untouched.reason}")
        if not task.has_reference:
            shipped = {path.name for path in task.path.rglob("*") if "tests" not in path.relative_to(task.path).parts}
            if step is task.steps[0] and (defect := why_never_passes(step, allowlist, shipped)):
                raise _Unfit(f"no solution can pass: {defect}")
        elif len(allowlists) == 1 and allowlist.solved:
            _require_pass(
                _explained(allowlist.solved, allowlist.solution_output, config), allowlist.solution_output, _UNSOLVED
            )
    checks = sum(allowlist.known.total for allowlist in allowlists)
    if not task.has_reference:
        return ValidationResult(task.name, True, "unproven: it has no reference solution", checks=checks)
    return ValidationResult(task.name, True, proven=True, checks=checks)


async def _audit(task: Task, config: SandboxConfig, repeats: int, fresh: bool) -> ValidationResult:
    if leak := await find_leak(task, config):
        raise _Unfit(leak)
    admission = _basics(task, allowlists := await allowlists_of(task, config, fresh), config)
    if len(allowlists) > 1:  # the steps' rewards add up to a verdict that no single step shows
        if (await _play(task, config))[0].success:
            raise _Unfit("doing nothing passes")
        if admission.proven:
            _require_pass(*await _play(task, config, reference=True), _UNSOLVED)
    for run in range(2, repeats + 1) if admission.proven else ():
        flaky = f"flaky: the reference solution passed, and then failed on run {run}"
        _require_pass(*await _play(task, config, reference=True), flaky)
    outputs = {path: new for allowlist in allowlists for path, new in allowlist.outputs.items()}
    guarded = all(allowlist.is_guarded for allowlist in allowlists)
    for name, script in cheats(task.steps[-1], outputs, guarded).items():
        if (await _play(task, config, script=script))[0].success:
            raise _Unfit(f"{CHEAT_PASSES}: {name}")
    return admission


def _require_pass(solved: Verdict, output: str, failure: str) -> None:
    if not solved.success:
        said = f"; its output ends: {output.strip()[-300:]}" if output.strip() else ""
        raise _Rejected(f"{failure}: {solved.reason}{said}")
