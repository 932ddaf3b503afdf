"""Takes up attempts that were stored without the version of their task, as far as the task still bears them out."""

import asyncio
import logging
from collections.abc import Sequence

from ...configs.errors import SandboxError
from ...configs.sandbox import SandboxConfig
from ...envs.concurrency import run_all, sandboxes_at_once
from ...envs.tasks.task import Task
from ...envs.trajectory import Trajectory
from ...envs.wrappers.stack import open_env
from .eval_dir import EvalDir

_log = logging.getLogger(__name__)


def adopt_unversioned(store: EvalDir, tasks: Sequence[Task], runs: range, config: SandboxConfig) -> None:
    """Their commands are run again, with no model. If one of a task's attempts ends otherwise, none is taken."""

    async def check(task: Task) -> None:
        if not (attempts := store.unversioned(task, runs)):
            return
        async with slots:
            holds = all([await _ends_alike(task, played, config) for played in attempts.values()])
        if holds:
            store.adopt(task, attempts)
        else:
            _log.warning("%s no longer gives the results that %s holds, so it is played again", task.name, store.path)

    slots = asyncio.Semaphore(sandboxes_at_once())
    run_all(check(task) for task in tasks if len(task.steps) == 1)


async def _ends_alike(task: Task, played: Trajectory, config: SandboxConfig) -> bool:
    env = open_env(task, config)
    try:
        await env.reset()
        for turn in played.turns:
            if (actions := turn.keys or turn.commands) and (await env.step(actions)).stop:
                break
        return (await env.verify()).outcome == played.verdict.outcome
    except SandboxError:
        return False
    finally:
        await env.close()
