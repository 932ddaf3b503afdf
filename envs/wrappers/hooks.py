"""Calls a wrapper's hooks so that one which raises, hangs or returns rubbish loses only its episode."""

import asyncio
import ctypes
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from ...configs.errors import SandboxError
from ..env import Env, Observation
from ..tasks.task import Script
from .kinds import Blocked, Wrapper, WrapperError

T = TypeVar("T")
HOOK_S = 30.0
_RETURNS: dict[str, Any] = {
    "opening": str,
    "commands": list | tuple,
    "ran": object,
    "reference": Script,
    "filter_action": str | Blocked,
    "modify_transition": Observation,
    "filter_observation": str,
    "on_claim": str | None,
}


class Hooks(Protocol):
    name: str

    async def call(self, hook: str, *arguments: Any) -> Any:
        """Raises WrapperError."""

    async def close(self) -> None: ...


def checked(name: str, hook: str, result: Any) -> Any:
    texts = [result.text] if isinstance(result, Observation) else [result.reason] if isinstance(result, Blocked) else []
    if not isinstance(result, _RETURNS[hook]) or not all(
        isinstance(text, str) for text in (result if hook == "commands" else texts)
    ):
        raise WrapperError(name, f"{hook} returned {repr(result)[:80]}")
    return result


class LocalHooks:
    """Those of the library, or of a user's own class. Each call has a thread, which can be given up."""

    def __init__(self, name: str, wrapper: Wrapper, inner: Env) -> None:
        self.name, self._wrapper, self._made, self._waiting = name, wrapper, False, False
        wrapper.look = lambda command: self._wait(inner.look(command))
        wrapper.solved = lambda: self._wait(inner.verify(), patient=True).success

    async def call(self, hook: str, *arguments: Any) -> Any:
        self._loop, done = asyncio.get_running_loop(), Future[Any]()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                if not self._made:
                    self._made = True
                    type(self._wrapper).__init__(self._wrapper)
                done.set_result(getattr(self._wrapper, hook)(*arguments))
            except SandboxError as error:
                done.set_exception(error)
            except BaseException as error:
                done.set_exception(WrapperError(self.name, f"{hook} raised {error!r}"))

        (thread := threading.Thread(target=run, name=f"wrapper-{self.name}", daemon=True)).start()
        result = asyncio.wrap_future(done)
        try:
            while not (await asyncio.wait([result], timeout=HOOK_S))[0]:
                if not self._waiting:  # the verifier has a limit of its own
                    # A busy loop would otherwise take the interpreter's time for the rest of the run.
                    stop = ctypes.py_object(SystemExit)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), stop)
                    raise WrapperError(self.name, f"{hook} did not return in {HOOK_S:g} s")
            return checked(self.name, hook, result.result())
        finally:
            result.cancel()

    async def close(self) -> None:
        """It holds nothing."""

    def _wait(self, work: Coroutine[Any, Any, T], patient: bool = False) -> T:
        self._waiting = patient
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        finally:
            self._waiting = False
