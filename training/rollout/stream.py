"""Rollouts as a submit-and-collect stream: many sandboxes at once, on an event loop of their own."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from ...configs.schema import RolloutConfig
from ...envs.concurrency import BackgroundLoop, together
from ...envs.digests import digest
from ...envs.env import Env
from ...envs.tasks.task import Task
from ..models.hardware import release_threads
from ..ranks import Ranks
from ..stopping import Stopped, asked
from .episode import Episode
from .journal import Journal, JournalRow
from .loop import Job, run_episode
from .on_disk import left_on_disk
from .policy import Policy
from .protocols.choice import make_protocol

T = TypeVar("T")
R = TypeVar("R")
P = TypeVar("P", bound=Policy, covariant=True)


@dataclass(frozen=True)
class Memo(Generic[R]):
    """How a batch's results go into the journal and come back."""

    about: object
    """All that tells the batch from the stage's others."""
    dump: Callable[[R], Any]
    load: Callable[[Any], R]
    failed: Callable[[R], bool] = lambda _: False
    """Such a result is kept only once the batch has ended with a better one, since an outage may be its cause."""
    shrink: Callable[[R, JournalRow], R] = lambda result, _: result
    """What is held, and sent to the other ranks, of a result that is in the journal."""

    def recalled(self, value: Any, row: JournalRow) -> R:
        return self.shrink(self.load(value), row)


@dataclass(frozen=True)
class RolloutFuture(Generic[R]):
    """Work of which each rank has a share."""

    _own: Future[dict[int, R]]
    _ranks: Ranks

    def result(self) -> list[R]:
        """Waits for all of it, and gives it to every rank in the items' order."""
        release_threads()
        while not asked() and not wait([self._own], 0.2).done:
            pass
        own = asked() or self._own.result()
        self.cancel()
        results: dict[int, R] = {}
        for share in self._ranks.gather(own):
            if isinstance(share, int):
                raise Stopped(share)
            results |= share
        return [results[index] for index in range(len(results))]

    def cancel(self) -> None:
        self._own.cancel()


class Rollouts(Generic[P]):
    """All ranks submit the same work, in the same order."""

    def __init__(self, config: RolloutConfig, policy: P, make_env: Callable[[Task], Env], ranks: Ranks) -> None:
        self.policy = policy
        self.journal: Journal | None = None
        self.protocol = make_protocol(config)
        self._config, self._make_env, self._ranks = config, make_env, ranks
        self._concurrency = math.ceil(config.concurrency / ranks.size)
        self._places = asyncio.Semaphore(self._concurrency)
        self._loop = BackgroundLoop()

    def submit(
        self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None, label: str = ""
    ) -> RolloutFuture[Episode]:
        """Every job's episode. None is dropped for being slow. `label` tells apart batches of the same jobs."""
        about = label, [(job.task.name, job.task.wrappers, job.seed) for job in jobs]
        memo = Memo(about, Episode.record, Episode.from_record, _is_error, left_on_disk)
        return self.map(self.episode, jobs, on_done, memo)

    def map(
        self,
        work: Callable[[T], Awaitable[R]],
        items: Sequence[T],
        on_done: Callable[[], None],
        memo: Memo[R] | None = None,
    ) -> RolloutFuture[R]:
        """Runs anything that needs the policy, `rollout.concurrency` items at a time, earlier submissions first.

        Each item runs on one rank only, so `work` must return all that it finds.
        """
        own = list(enumerate(items))[self._ranks.rank :: self._ranks.size]
        journal, batch = self.journal, digest(memo and memo.about)
        results: dict[int, R] = journal.recall(batch, set(dict(own)), memo.recalled) if journal and memo else {}
        due = [(index, item) for index, item in own if index not in results]
        queue = iter(due)

        def count(index: int) -> None:
            for _ in items[index : index + self._ranks.size]:  # the other ranks keep about the same pace
                on_done()

        def keep(index: int, failed: bool) -> None:
            # After a signal an episode may have failed only because its sandbox had one too.
            if journal and memo and memo.failed(results[index]) == failed and not asked():
                results[index] = memo.shrink(results[index], journal.keep(batch, index, memo.dump(results[index])))

        async def worker() -> None:
            async with self._places:
                with self.policy.seat():
                    for index, item in queue:
                        results[index] = await work(item)
                        keep(index, failed=False)
                        count(index)

        async def run() -> dict[int, R]:
            for index in results:
                count(index)
            await together(worker() for _ in range(min(self._concurrency, len(due))))
            for index, _ in due if memo and not all(map(memo.failed, results.values())) else ():
                keep(index, failed=True)
            return results

        return RolloutFuture(self._loop.submit(run()), self._ranks)

    def in_background(self, work: Coroutine[Any, Any, R]) -> Future[R]:
        """For this rank's own work that needs no policy. It is cancelled if the stream closes."""
        return self._loop.submit(work)

    def close(self) -> None:
        self._loop.close()

    async def episode(self, job: Job) -> Episode:
        """For work that is given to `map`."""
        for retries in range(self._config.error_retries + 1):  # noqa: B007
            episode = await run_episode(job, self._make_env, self.policy, self.protocol, self._config)
            if not _is_error(episode) or episode.trajectory.stop == "wrapper":
                break
        return replace(episode, retries=retries)


def _is_error(episode: Episode) -> bool:
    return episode.trajectory.verdict.outcome == "error"
