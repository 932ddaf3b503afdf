"""Collects a process's output in bounded memory."""

import asyncio
import os


class Output:
    """A pipe that keeps the head and the tail of what is written to `write_fd`."""

    def __init__(self, max_bytes: int) -> None:
        self._read_fd, self.write_fd = os.pipe()
        os.set_blocking(self._read_fd, False)
        if os.geteuid() == 0:
            os.fchmod(self.write_fd, 0o666)  # root's sandboxes run as another user, who must reopen /dev/stdout
        self._half = (max_bytes + 1) // 2
        self._kept = bytearray()
        self._omitted = 0
        asyncio.get_running_loop().add_reader(self._read_fd, self._read)

    def take(self) -> str:
        """All that was written since the last call."""
        # A pipe holds at most 1 MiB, and the bound stops a background writer from keeping us here.
        for _ in range(16):
            if not self._read():
                break
        kept = self._kept
        if self._omitted:
            kept = kept[: self._half] + f"\n[... {self._omitted} bytes omitted ...]\n".encode() + kept[self._half :]
        self._kept, self._omitted = bytearray(), 0
        return kept.decode(errors="replace")

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._read_fd)
        os.close(self._read_fd)
        os.close(self.write_fd)

    def _read(self) -> bool:
        try:
            self._kept += os.read(self._read_fd, 1 << 16)
        except BlockingIOError:
            return False
        excess = len(self._kept) - 2 * self._half
        if excess > 0:
            del self._kept[self._half : self._half + excess]
            self._omitted += excess
        return True
