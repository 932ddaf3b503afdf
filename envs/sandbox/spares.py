"""Containers that are started ahead of need, and removed in the background."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from ..runtime.engines import Engine
from .container import Container, Spec

_lock = threading.Lock()


class Spares:
    def __init__(self, engine: Engine) -> None:
        self._api, self._background = engine.api, ThreadPoolExecutor(4, "docker-spare")
        self._spares: list[tuple[Spec, Future[Container]]] = []

    def take(self, spec: Spec, spare: int) -> Container:
        """A container that nothing has used. Another like it starts now, for the next to ask."""
        with _lock:
            ready = next((item for item in self._spares if item[0] == spec), None)
            if ready:
                self._spares.remove(ready)
        self.keep_ready(spec, spare, again=True)
        if ready and not ready[1].cancel() and not ready[1].exception() and ready[1].result().is_up():
            return ready[1].result()
        return Container(self._api, spec)

    def keep_ready(self, spec: Spec, spare: int, again: bool = False) -> None:
        """At most `spare` containers wait at a time, and the oldest makes room."""
        with _lock:
            if spare and (again or not any(item[0] == spec for item in self._spares)):
                self._spares.append((spec, self._background.submit(Container, self._api, spec)))
            while len(self._spares) > spare > 0:
                self._background.submit(_close_if_started, self._spares.pop(0)[1])

    def in_background(self, work: Callable[[], None]) -> None:
        self._background.submit(work)


def _close_if_started(started: Future[Container]) -> None:
    if not started.exception():
        started.result().close()


spares_on = functools.cache(Spares)
