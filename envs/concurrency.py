"""Running many things at once."""

import asyncio
import os
from collections.abc import Coroutine, Iterable
from typing import Any


def sandboxes_at_once() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(32, 2 * cores)


async def together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first error cancels the rest, and is raised as it is, so that a caller can catch it by its type."""
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
