"""The host's end of relay.pl. It talks through the sandbox's lasting shell, so the sandbox needs no network."""

import re
import secrets
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Literal

from ...configs.errors import SandboxError
from ..runtime import portable
from ..runtime.bundles import MOUNT
from ..sandbox.contract import CommandResult, Sandbox

MAX_REQUEST_BYTES = 16 << 20
_SCRIPT = Path(__file__).with_name("relay.pl").read_text()
_STOP = "{ kill $__relay; exec 7>&- 8<&-; wait $__relay; } 2>/dev/null"
_SPARE_S = 120.0
_SHOWN_BYTES = 1500


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    keys: tuple[str, ...]
    """The API keys in its headers."""
    body: str | None
    """None if the request is too large."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    body: str
    content_type: str = "application/json"


@dataclass(frozen=True)
class Program:
    command: str
    env: Mapping[str, str]
    serve: Callable[[HttpRequest], Awaitable[HttpResponse | None]]
    """Answers a request, or gives None to have the program stopped."""


@dataclass(frozen=True)
class Ending:
    how: Literal["exited", "stopped", "time", "sandbox"]
    exit_code: int | None
    output: str
    """The end of what the program printed."""
    spent_s: float
    """Without its start-up, and without the time in which it waited for an answer."""


class Relay:
    def __init__(self, sandbox: Sandbox, user: str | None) -> None:
        self._sandbox, self._user, self._folder = sandbox, user, f"/dev/shm/.harness-{secrets.token_hex(4)}"

    async def run(self, program: Program, limit_s: float) -> Ending:
        """The program has `limit_s` to make its first request, and as much again for the rest."""
        await self._start(program)
        result, spent_s = await self._exchange(None, limit_s), 0.0
        while (request := _read_request(result)) and (response := await program.serve(request)):
            started = time.monotonic()
            result = await self._exchange(response, limit_s - spent_s)
            spent_s += time.monotonic() - started
        last = await self._run(f"{_STOP}; tail -c {_SHOWN_BYTES} {self._folder}/log")
        output = last.fatal or last.output.strip()
        if request:
            return Ending("stopped", None, output, spent_s)
        if ended := re.fullmatch(r"ended\n(\d{1,3})", result.output):
            return Ending("exited", int(ended[1]), output, spent_s)
        out_of_time = result.timed_out or (result.output == "time" and not result.shell_ended)
        return Ending("time" if out_of_time else "sandbox", None, output, limit_s if out_of_time else spent_s)

    async def _start(self, program: Program) -> None:
        folder, perl = self._folder, "perl"
        if (await self._run("command -v perl")).exit_code:
            await self._sandbox.upload(portable.archive("perl"))
            perl = portable.command("perl")
        env = {"TERMRISE_HARNESS": MOUNT, "TERMRISE_SCRATCH": f"{folder}/scratch", **program.env}
        variables = shlex.join(f"{name}={value}" for name, value in env.items())
        arguments = shlex.join([program.command, str(MAX_REQUEST_BYTES), f"{folder}/log"])
        result = await self._run(
            f"mkdir -p {folder}/scratch && mkfifo {folder}/in {folder}/out && "
            f"printf %s {shlex.quote(_SCRIPT)} >{folder}/relay && {{\n"
            f"(cd {shlex.quote(self._sandbox.workdir)}; export {variables}; exec {perl} {folder}/relay {arguments}) "
            f"<{folder}/in >{folder}/out 2>>{folder}/log &\n"
            f"__relay=$!; exec 7>{folder}/in 8<{folder}/out; }}"
        )
        if result.exit_code != 0:
            raise SandboxError(f"the harness cannot start: {result.fatal or result.output.strip()[-300:]}")

    async def _exchange(self, response: HttpResponse | None, limit_s: float) -> CommandResult:
        """Gives the relay an answer, and waits for its next message."""
        script = f'if read -r -t {max(limit_s, 0.001):.3f} __size <&8; then head -c "$__size" <&8; '
        script += "elif (($? > 128)); then printf time; fi"
        if response:
            head = f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}\r\nConnection: close\r\n"
            head += f"Content-Type: {response.content_type}\r\nContent-Length: {len(response.body.encode())}\r\n\r\n"
            text = head + response.body
            script = f"printf '%s\\n%s' {len(text.encode())} {shlex.quote(text)} >&7; {script}"
        return await self._run(script, limit_s)

    async def _run(self, script: str, waits_s: float = 0.0) -> CommandResult:
        return await self._sandbox.run(script, max(waits_s, 0) + _SPARE_S, self._user, 2 * MAX_REQUEST_BYTES)


def _read_request(result: CommandResult) -> HttpRequest | None:
    kind, _, message = result.output.partition("\n")
    if kind == "too-large":
        return HttpRequest("", "", (), None)
    if kind != "request" or result.exit_code != 0:
        return None
    head, _, body = message.partition("\r\n\r\n")
    method, target, *_ = *head.split(" ", 2), ""
    keys = re.findall(r"(?im)^(?:authorization: *bearer|x-api-key:|api-key:) *(\S+)", head)
    return HttpRequest(method, target.partition("?")[0], tuple(keys), body)
