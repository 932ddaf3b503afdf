"""Running many things at once."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")
_CANCEL_AGAIN_S = 10.0


def sandboxes_at_once() -> int:
    return min(32, 2 * len(os.sched_getaffinity(0)))


async def together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first error cancels the rest, and is raised as it is, so that a caller can catch it by its type."""
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


class BackgroundLoop:
    """An event loop on a thread of its own. Unlike `asyncio.run`, it also works inside a notebook's loop."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="termrise", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        """Cancels what is still running, and waits for it to clean up."""

        async def cancel_all() -> None:
            # A cancellation can get lost, as in `wait_for`, and that task would then wait for ever on the others.
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait([asyncio.gather(*others, return_exceptions=True)], timeout=_CANCEL_AGAIN_S)
            await self._loop.shutdown_asyncgens()
            await self._loop.shutdown_default_executor()

        self.submit(cancel_all()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def run_all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs the coroutines at once, from code that is not async, and returns their results in order."""

    async def gather() -> list[T]:
        return await asyncio.gather(*work)

    with closing(BackgroundLoop()) as loop:
        return loop.submit(gather()).result()
