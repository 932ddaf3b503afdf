"""The terminal: progress and messages on stderr, results on stdout. Nothing is read as markup."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from ..configs.redaction import redact

_PLAIN: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
_stderr = Console(stderr=True, soft_wrap=True, **_PLAIN)
_LINE_EVERY_S = 30
# Ranks do the same and would say the same, so the others speak only of their errors.
IS_MAIN_PROCESS = os.environ.get("RANK", "0") == "0"


def inert(text: str) -> str:
    """Shows control characters, so that a task's text cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    _stderr.print(inert(redact(text)))


def show(text: str) -> None:
    print(inert(text))


def emit(record: dict[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        result.add_column(heading, overflow="fold")
    for row in rows:
        result.add_row(*(inert(str(cell)) for cell in row))
    console = Console(**_PLAIN)
    if not console.is_terminal:
        console.width = 400
    with console.capture() as captured:
        console.print(result)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar with the time left, or in a log file a line now and then."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    times = (TimeElapsedColumn(), TimeRemainingColumn(), TextColumn("left"))
    live = _stderr.is_terminal and IS_MAIN_PROCESS
    started = said = time.monotonic()
    done = 0
    options: dict[str, Any] = {"transient": True, "refresh_per_second": 2, "speed_estimate_period": 600}
    bar = Progress(*columns, *times, console=_stderr, redirect_stdout=False, **options)
    task = bar.add_task(inert(what), total=total)

    def advance() -> None:
        nonlocal done, said
        done += 1
        bar.advance(task)
        if IS_MAIN_PROCESS and not live and (now := time.monotonic()) - said > _LINE_EVERY_S:
            said = now
            say(f"{what}: {done}/{total}, about {(now - started) / done * (total - done):.0f} s left")

    with bar if live else nullcontext():
        yield advance


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


class _Redactor(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = redact(record.getMessage()), None


def redact_log() -> None:
    """For a caller's own handlers, which get each record after this one has changed it."""
    logger = logging.getLogger("termrise")
    logger.handlers = [_Redactor(), *(other for other in logger.handlers if not isinstance(other, _Redactor))]


def show_log() -> None:
    logger = logging.getLogger("termrise")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO if IS_MAIN_PROCESS else logging.ERROR)
    logging.getLogger("termrise.training.samplers.vllm").setLevel(logging.INFO)  # each node has servers of its own
