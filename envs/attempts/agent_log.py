"""Leaves what an agent's commands printed in /logs/agent, as Harbor's agents do, for the tests that read it there."""

import io
import shlex
import tarfile
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ..sandbox.contract import CommandResult, Sandbox
from ..sandbox.output import Output
from ..tasks.task import Task
from ..terminal.tmux import Terminal

COMMANDS = "/logs/agent/commands.txt"
"""The output of each command, after the byte 0x1e."""
PANE = "/logs/agent/terminus_2.pane"
_KEPT_BYTES = 1 << 19
_MARK = "\x1d\x1c\x1d"
# Bash runs this trap before each command of a list or a script, so that `ls; cat a` gives two outputs.
_MARKED = """exec 217>&1; trap 'builtin printf "\\035\\034\\035" >&217' DEBUG
builtin eval {}
__ended=$?; trap - DEBUG; (exit $__ended)"""


class AgentLog:
    """It does nothing unless the task's test scripts name `COMMANDS`."""

    def __init__(self, task: Task, shown_bytes: int) -> None:
        self._wanted = any(COMMANDS in step.tests.shell_text for step in task.steps)
        self._shown_bytes, self._text = shown_bytes, ""

    async def record(self, command: str, run: Callable[[str, int], Awaitable[CommandResult]]) -> CommandResult:
        """`run` takes a command, and a limit on its output or 0. The result is cut as the agent is to see it."""
        if not self._wanted:
            return await run(command, 0)
        result = await run(_MARKED.format(shlex.quote(command)), max(_KEPT_BYTES, self._shown_bytes))
        self._text = (self._text + result.output.replace(_MARK, "\x1e") + "\n")[-_KEPT_BYTES:]
        shown = Output(self._shown_bytes)
        shown.feed(result.output.replace(_MARK, "").encode())
        return replace(result, output=shown.take())

    async def leave(self, sandbox: Sandbox, terminals: Iterable[Terminal]) -> None:
        if not self._wanted:
            return
        logs = {COMMANDS: self._text, PANE: "".join([await terminal.history() for terminal in terminals])}
        with tempfile.NamedTemporaryFile() as archive:
            with tarfile.open(archive.name, "w") as tar:
                for path, text in logs.items():
                    member, content = tarfile.TarInfo(path[1:]), text.encode()
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
            await sandbox.upload(Path(archive.name))
