"""SIGTERM and Ctrl-C. They stop a run at once, unless it holds weights that are not saved yet."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from .ranks import Ranks

_log = logging.getLogger(__name__)
_asked = 0
_held = False


class Stopped(KeyboardInterrupt):
    """All that was finished is on disk. asyncio would swallow any other kind of exception."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def stop_on_signals() -> Iterator[None]:
    global _asked, _held
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, _on_signal) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    except Exception as error:
        if not _asked:
            raise
        if _held:
            _log.warning("could not save before stopping, so the last checkpoint stands: %s", error)
        raise Stopped(_asked) from error  # the signal also ends servers and other ranks, which fails this one
    finally:
        _asked, _held = 0, False
        for number, handler in before.items():
            signal.signal(number, handler)


def asked() -> int:
    """The signal that this rank has had, or 0."""
    return _asked


def hold() -> None:
    """Until `release`, a signal is only noted, and the run stops where all ranks can save."""
    global _held
    _held = True


def release(ranks: Ranks) -> None:
    global _held
    number, _held = max(ranks.gather(_asked)), False
    if number or _asked:
        raise Stopped(number or _asked)


def _on_signal(number: int, _: FrameType | None) -> None:
    global _asked
    again, _asked = _asked, number
    if again:  # a scheduler and a launcher may each send SIGTERM, but a second Ctrl-C means now
        if signal.SIGINT in (again, number):  # torchrun passes the second on as SIGTERM
            raise KeyboardInterrupt
    elif not _held:
        raise Stopped(number)
