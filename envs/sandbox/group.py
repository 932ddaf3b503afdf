"""A program and the processes that it starts, which can be ended at any moment of their start.

asyncio's own cannot: if one is cancelled as it starts, only its first process is killed, and the call may never return.
"""

import asyncio
import os
import signal
import threading
from concurrent.futures import Future
from subprocess import Popen

from .output import Pipe


class ProcessGroup:
    def __init__(self, arguments: list[str], stdin: int, output: Pipe, descriptors: list[int]) -> None:
        try:
            self._process = Popen(
                arguments,
                stdin=stdin,
                stdout=output.write_fd,
                stderr=output.write_fd,
                pass_fds=descriptors,
                env={},
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(output.write_fd)
        self._input: asyncio.WriteTransport | None = None
        self._ended = Future[int]()
        self._ended.set_running_or_notify_cancel()  # so that a waiter who gives up does not cancel it
        threading.Thread(target=self._watch, daemon=True).start()

    async def open_input(self) -> asyncio.WriteTransport:
        self._input, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, self._process.stdin)
        return self._input

    async def wait(self) -> int:
        """The first process's exit code, or minus the signal that ended it."""
        return await asyncio.wrap_future(self._ended)

    async def kill(self) -> None:
        """Call it once. It kills the whole group, since a child that bwrap has just started would wait for ever."""
        os.killpg(self._process.pid, signal.SIGKILL)
        if self._input:  # which also ends a shell that has just left the group
            self._input.close()
        await self.wait()
        self._process.wait()

    def _watch(self) -> None:
        """Leaves the process unreaped, so that no other group can take its number before `kill`."""
        ending = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        assert ending
        self._ended.set_result(ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status)
