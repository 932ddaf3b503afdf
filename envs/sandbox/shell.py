"""A lasting bash: directory, variables and background jobs carry over from command to command."""

import asyncio
import shlex
import signal
from contextlib import suppress

from .contract import CommandResult, SandboxError
from .output import Output
from .processes import Processes

_GRACE_S = 1.0
_START_S = 30.0
# The last field of loadavg is the newest pid, which tells a command's processes from older background jobs.
_REPORT = 'IFS=" " builtin read -r _ _ _ _ __pid </proc/loadavg; builtin echo "done $__status $$ $__pid" >&9\n'
_GREETING = "trap 'break 999 2>/dev/null' USR1; __status=0; " + _REPORT


class Shell:
    """Talks to supervisor.sh."""

    def __init__(self, process: asyncio.subprocess.Process, output: Output) -> None:
        assert process.stdin and process.stderr
        self._commands, self._reports = process.stdin, process.stderr
        self._output = output
        self._pid = self._newest_pid = 0

    async def attach(self) -> None:
        """Waits for a new shell and prepares it."""
        try:
            async with asyncio.timeout(_START_S):
                first = await self._reports.readline()
                if first != b"started\n":
                    raise SandboxError(first.decode(errors="replace").strip() or "the sandbox ended")
                self._commands.write(_GREETING.encode())
                if (await self._next_report())[0] != "done":
                    raise SandboxError("its shell cannot start")
        except TimeoutError:
            raise SandboxError(f"no shell after {_START_S:.0f} s") from None

    async def run(self, command: str, timeout_s: float, processes: Processes) -> CommandResult:
        quoted = shlex.quote(command.replace("\0", ""))
        # The loop gives the USR1 trap something to break out of. Descriptor 9 and stdin stay ours.
        # The empty line resets bash's parser, which an unclosed quote in the last command leaves confused.
        line = f"\nfor _ in 1; do builtin eval {quoted} </dev/null 2>&1 9>&-; done; __status=$?; {_REPORT}"
        self._commands.write(line.encode(errors="replace"))
        try:
            report = await self._report_within(timeout_s)
            timed_out = report is None
            kind, exit_code = report or await self._interrupt(processes)
            if kind == "ended":
                await self.attach()
        except SandboxError as error:
            return CommandResult(self._output.take(), None, fatal=str(error))
        return CommandResult(self._output.take(), None if timed_out else exit_code, timed_out, kind == "ended")

    async def _interrupt(self, processes: Processes) -> tuple[str, int]:
        """Ends the running command, and the shell too if it does not come back."""
        for number in (signal.SIGUSR1, signal.SIGKILL):
            processes.send(self._pid, number)
            for pid in processes.pids():
                if pid > self._newest_pid:
                    processes.send(pid, signal.SIGKILL)
            if report := await self._report_within(_GRACE_S if number == signal.SIGUSR1 else _START_S):
                return report
        raise SandboxError("its shell does not answer")

    async def _report_within(self, seconds: float) -> tuple[str, int] | None:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._next_report(), seconds)
        return None

    async def _next_report(self) -> tuple[str, int]:
        try:
            kind, exit_code, *pids = (await self._reports.readline()).decode().split()
            if kind == "done":
                self._pid, self._newest_pid = map(int, pids)
            return kind, int(exit_code)
        except ValueError:
            raise SandboxError("the sandbox ended") from None
