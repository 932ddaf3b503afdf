"""A tmux pane in a sandbox, with the size, the keys and the view of new output that Terminus-2 has."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...configs.errors import SandboxError
from ..runtime import portable
from ..sandbox.contract import CommandResult, Sandbox
from ..trajectory import Keys

PROCESSES = 2  # tmux, and the shell in it
_COLUMNS, _ROWS, _SESSION = 160, 40, "terminus-2"
_MAX_ARGUMENT_BYTES = 15_000  # tmux refuses a command of about 16 KB
_MAX_BUFFER_BYTES = 1 << 22
_SPARE_S = 120.0
_NO_TMUX = 127


@dataclass(frozen=True)
class Seen:
    news: str
    """What is new since the last look, or else the screen, under a heading that says which."""
    screen: str


class Terminal:
    def __init__(self, sandbox: Sandbox, user: str | None, timeout_s: float | None = None) -> None:
        """A command that the agent has waited on for `timeout_s` is ended."""
        self._sandbox, self._user, self._tmux = sandbox, user, "tmux"
        self._timeout_s, self._busy_s = timeout_s, 0.0
        self._buffer: str | None = None

    async def start(self) -> None:
        result = await self._open("bash --login")
        if result.exit_code == _NO_TMUX:
            await self._sandbox.upload(portable.archive("tmux"))
            self._tmux = f"env LOCPATH=/tmp/.tmux {portable.command('tmux')}"
            result = await self._open("env -u LOCPATH bash --login")
        if result.exit_code != 0:
            raise SandboxError(f"tmux cannot start: {result.fatal or result.output.strip()[-300:]}")

    async def type(self, batch: Sequence[Keys], limit_s: float) -> Seen | None:
        """None if the terminal has ended. Keys that come after `limit_s` of waiting are not sent."""
        if self._busy_s and not await self._is_busy():
            self._busy_s = 0.0
        lines, left_s = [], limit_s
        for keys in batch:
            if left_s <= 0:
                break
            lines += [f"{{ {self._send(keys.text)}; }} 2>/dev/null"] if keys.text else []
            lines += [f"sleep {min(keys.wait_s, left_s):.3f}"] if keys.wait_s else []
            left_s -= keys.wait_s
        waited_s, capture = limit_s - max(0, left_s), f"{self._tmux} capture-pane -p -S - -t {_SESSION}"
        result = await self._run("\n".join([*lines, capture]), waited_s)
        self._busy_s = self._busy_s + waited_s if self._timeout_s and await self._is_busy() else 0.0
        if hung := self._timeout_s and self._busy_s >= self._timeout_s:
            self._busy_s, result = 0.0, await self._run(f"{self._interrupt()}; {capture}")
        if result.exit_code != 0:
            return None
        seen = self._see(result.output)
        return replace(seen, news=f"{seen.news.rstrip()}\n[timed out]") if hung else seen

    async def history(self) -> str:
        """All that the pane has shown, with wrapped lines joined again."""
        capture = f"{self._tmux} capture-pane -p -J -S - -t {_SESSION}"
        result = await self._run(capture)
        return result.output if result.exit_code == 0 else ""

    async def _open(self, shell: str) -> CommandResult:
        """Waits a while for the first prompt."""
        tmux = self._tmux
        start = f"TERM=xterm-256color SHELL=/bin/bash {tmux} new-session -d -x {_COLUMNS} -y {_ROWS} -s {_SESSION}"
        wait = f'for _ in {{1..250}}; do [ "$({tmux} capture-pane -p -t {_SESSION})" ] && break; sleep 0.02; done'
        return await self._run(f"{start} '{shell}' && {wait}")

    async def _run(self, script: str, waits_s: float = 0.0) -> CommandResult:
        return await self._sandbox.run(script, waits_s + _SPARE_S, self._user, _MAX_BUFFER_BYTES)

    async def _is_busy(self) -> bool:
        """A prompt, an editor or a REPL takes single keys. Any other command leaves the terminal in line mode."""
        return " icanon " in (await self._run(f'stty -a < "$({self._ask("pane_tty")})" | tr "\\n" " "')).output

    def _interrupt(self) -> str:
        """Shell that presses Ctrl-C, and then kills what is still in the foreground, unless that is the shell."""
        pane = f'pane=$({self._ask("pane_pid")}); read -r _ _ _ _ _ _ _ front _ < "/proc/$pane/stat"'
        kill = '[ "$front" -le 1 ] || [ "$front" = "$pane" ] || kill -KILL -- "-$front"'
        return f"{self._send('C-c')}; sleep 1; ({pane}; {kill}) 2>/dev/null; sleep 0.2"

    def _ask(self, variable: str) -> str:
        return f"{self._tmux} display-message -p -t {_SESSION} '#{{{variable}}}'"

    def _send(self, text: str) -> str:
        tmux = self._tmux
        if len(text.encode(errors="replace")) <= _MAX_ARGUMENT_BYTES:
            escaped = text[:-1] + "\\;" if text.endswith(";") else text  # or tmux takes it as the end of its command
            return f"{tmux} send-keys -t {_SESSION} -- {shlex.quote(escaped)}"
        return f"printf %s {shlex.quote(text)} | {tmux} load-buffer - && {tmux} paste-buffer -d -t {_SESSION}"

    def _see(self, buffer: str) -> Seen:
        screen = "\n".join(buffer.split("\n")[-_ROWS - 1 :])
        before, self._buffer = self._buffer, buffer
        if before is not None and (known := before.strip()) in buffer:
            # From the line of the last prompt, so that the command which was typed at it shows too.
            news = buffer[known.rfind("\n") if "\n" in known else buffer.index(known) :]
            if news.strip():
                return Seen(f"New Terminal Output:\n{news}", screen)
        return Seen(f"Current Terminal Screen:\n{screen}", screen)


def limited(text: str, max_bytes: int) -> str:
    """The head and the tail, with Terminus-2's mark between them."""
    data, half = text.encode(), max_bytes // 2
    if len(data) <= max_bytes:
        return text
    head, tail = data[:half].decode(errors="ignore"), data[len(data) - half :].decode(errors="ignore")
    omitted = len(data) - len((head + tail).encode())
    return f"{head}\n[... output limited to {max_bytes} bytes; {omitted} interior bytes omitted ...]\n{tail}"
