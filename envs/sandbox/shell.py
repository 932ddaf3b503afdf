"""A lasting bash: directory, variables and background jobs carry over from command to command."""

import asyncio
import shlex
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from ...configs.errors import SandboxError
from .contract import CommandResult
from .output import Output

SUPERVISOR = (Path(__file__).parent / "supervisor.sh").read_text()
_GRACE_S = 1.0
_START_S = 30.0
_MARK = b"\x1e\0termrise "
_REPORT_BYTES = 80
# The last field of loadavg is the newest pid, which tells a command's processes from older background jobs.
_REPORT = (
    'IFS=" " builtin read -r _ _ _ _ __pid </proc/loadavg; '
    "builtin printf '\\036\\000termrise done %s %s %s\\n' $__status $$ $__pid >&9\n"
)
_GREETING = "trap 'break 999 2>/dev/null' USR1; __status=0; " + _REPORT

Interrupt = Callable[[int, signal.Signals, int], Awaitable[None]]
"""Sends the shell of this pid a signal, and kills every process whose pid is above the last argument."""


class Shell:
    """Talks to supervisor.sh."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], interrupt: Interrupt, max_bytes: int) -> None:
        self._write, self._send_signal = write, interrupt
        self._output, self._max_bytes = Output(max_bytes), max_bytes
        self._reports: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._held = b""
        self._pid = self._newest_pid = 0

    def feed(self, data: bytes) -> None:
        """Takes the supervisor's output, from any one thread. b"" is its end."""
        if not data:
            self._report([])
        data, self._held = self._held + data, b""
        while (at := data.find(_MARK)) >= 0 and (end := data.find(b"\n", at, at + _REPORT_BYTES)) >= 0:
            self._output.feed(data[:at])
            self._report(data[at + len(_MARK) : end].split())
            data = data[end + 1 :]
        at = data.rfind(_MARK[:1], -_REPORT_BYTES)
        if at >= 0 and _MARK.startswith(data[at : at + len(_MARK)]):  # a report that has only begun to arrive
            data, self._held = data[:at], data[at:]
        self._output.feed(data)

    async def attach(self) -> None:
        """Waits for a new shell and prepares it."""
        try:
            async with asyncio.timeout(_START_S):
                if await self._reports.get() != [b"started"]:
                    raise SandboxError(self._output.take().strip() or "the sandbox ended")
                await self._write(_GREETING.encode())
                if (await self._next_report())[0] != b"done":
                    raise SandboxError("its shell cannot start")
        except TimeoutError:
            raise SandboxError(f"no shell after {_START_S:.0f} s") from None

    async def run(self, command: str, timeout_s: float, max_bytes: int = 0) -> CommandResult:
        self._output.resize(max_bytes or self._max_bytes)
        quoted = shlex.quote(command.replace("\0", ""))
        # The loop gives the USR1 trap something to break out of. Descriptor 9 and stdin stay ours.
        # The empty line resets bash's parser, which an unclosed quote in the last command leaves confused.
        line = f"\nfor _ in 1; do builtin eval {quoted} </dev/null 2>&1 9>&-; done; __status=$?; {_REPORT}"
        try:
            await self._write(line.encode(errors="replace"))
            report = await self._report_within(timeout_s)
            timed_out = report is None
            kind, exit_code = report or await self._interrupt()
            output = self._output.take()
            if kind == b"ended":
                await self.attach()
        except SandboxError as error:
            return CommandResult(self._output.take(), None, fatal=str(error))
        return CommandResult(output, None if timed_out else exit_code, timed_out, kind == b"ended")

    async def _interrupt(self) -> tuple[bytes, int]:
        """Ends the running command, and the shell too if it does not come back."""
        for number in (signal.SIGUSR1, signal.SIGKILL):
            await self._send_signal(self._pid, number, self._newest_pid)
            if report := await self._report_within(_GRACE_S if number == signal.SIGUSR1 else _START_S):
                return report
        raise SandboxError("its shell does not answer")

    def _report(self, words: list[bytes]) -> None:
        if self._reports.qsize() < 100 or not words:  # a command can print reports too
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._reports.put_nowait, words)

    async def _report_within(self, seconds: float) -> tuple[bytes, int] | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._next_report()
        return None

    async def _next_report(self) -> tuple[bytes, int]:
        try:
            kind, exit_code, *pids = await self._reports.get()
            if kind == b"done":
                self._pid, self._newest_pid = map(int, pids)
            return kind, int(exit_code)
        except ValueError:
            raise SandboxError("the sandbox ended") from None
