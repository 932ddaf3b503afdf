"""Rollouts as a submit-and-collect stream: many sandboxes at once, on an event loop of their own."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeVar

from ...configs.plugins import resolve
from ...configs.schema import Rollout
from ...envs.env import Env
from ...envs.tasks.task import Task
from .episode import Episode
from .loop import Job, run_episode
from .policy import TokenPolicy
from .protocols import PROTOCOLS

T = TypeVar("T")
R = TypeVar("R")


class Rollouts:
    def __init__(self, config: Rollout, policy: TokenPolicy, make_env: Callable[[Task], Env]) -> None:
        self.policy = policy
        self.protocol = resolve(config.protocol, PROTOCOLS, "rollout.protocol")(config)
        self._config, self._make_env = config, make_env
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rollouts", daemon=True)
        self._thread.start()

    def submit(self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None) -> Future[list[Episode]]:
        """Every job's episode, in the jobs' order. None is dropped for being slow."""
        return self.map(self._episode, jobs, on_done)

    def map(
        self, work: Callable[[T], Awaitable[R]], items: Sequence[T], on_done: Callable[[], None]
    ) -> Future[list[R]]:
        """Runs anything that needs the policy, `rollout.concurrency` items at a time."""
        queue = iter(enumerate(items))
        results: dict[int, R] = {}

        async def worker() -> None:
            with self.policy.sampler.seat():
                for index, item in queue:
                    results[index] = await work(item)
                    on_done()

        async def run() -> list[R]:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(self._config.concurrency, len(items))):
                        group.create_task(worker())
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            return [results[index] for index in range(len(items))]

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def close(self) -> None:
        async def cancel_all() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_default_executor()

        asyncio.run_coroutine_threadsafe(cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _episode(self, job: Job) -> Episode:
        for retries in range(self._config.error_retries + 1):  # noqa: B007
            episode = await run_episode(
                job, self._make_env(job.task), self.policy, self.protocol, self._config.max_turns
            )
            if episode.trajectory.verdict.outcome != "error":
                break
        return replace(episode, retries=retries)
