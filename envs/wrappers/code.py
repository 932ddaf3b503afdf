"""Rules whose source an author wrote. They run in a sandbox of their own: not in the trainer, nor in the agent's."""

import ast
import json
import shlex
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.sandbox import NetworkConfig, SandboxConfig
from ..attempts.attempt import open_attempt
from ..env import Env
from ..sandbox.choice import bubblewrap_problem
from ..sandbox.contract import Sandbox
from ..tasks.task import Environment, Layout, Phase, Script, Step, Task
from .hooks import HOOK_S, checked
from .kinds import Blocked, Rules, WrapperError

HOOKS = ("opening", "filter_action", "modify_transition", "filter_observation", "on_claim")
# No clock and no chance, so that the rules act the same way each time. It is the sandbox that confines them.
MODULES = ("collections", "difflib", "fnmatch", "hashlib", "itertools", "json", "math", "re", "shlex", "textwrap")
_DRIVER = (Path(__file__).parent / "driver.py.txt").read_text()
_IMAGE = "buildpack-deps:bookworm-scm"
_OFFLINE = Phase(network="no-network")
_HOME = Task(
    "rules",
    Path(__file__).parent,
    "rules",
    Environment(_IMAGE, layout=Layout(_IMAGE, "/app"), memory_mb=512, storage_mb=64),
    (Step("", Script((), ""), None, _OFFLINE, _OFFLINE),),
)


class Code(Rules):
    source: str
    probe: str = ""
    """Shell that runs in the agent's sandbox before each hook. Its output is `state["probe"]`."""


def defined_hooks(source: str) -> set[str]:
    """Read without running it. Raises ValueError."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"the rules are not valid Python: {error}") from error
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for module in {*names, *([node.module] if isinstance(node, ast.ImportFrom) else [])} - set(MODULES):
            raise ValueError(f"the rules import {module}, and may import only {', '.join(MODULES)}")
    if not (hooks := {node.name for node in tree.body if isinstance(node, ast.FunctionDef)} & set(HOOKS)):
        raise ValueError(f"the rules define none of {', '.join(HOOKS)}")
    return hooks


class SandboxedHooks:
    name = "code"

    def __init__(self, code: Code, inner: Env, config: SandboxConfig) -> None:
        self._code, self._inner, self._hooks = code, inner, defined_hooks(code.source)
        local = {} if bubblewrap_problem() else {"kind": "bubblewrap", "images": {}}
        self._config = config.model_copy(update={**local, "network": NetworkConfig(), "pass_env": ()})
        self._cleanup = AsyncExitStack()
        self._sandbox: Sandbox | None = None
        self._state: dict[str, Any] = {}

    async def call(self, hook: str, *arguments: Any) -> Any:
        if hook not in self._hooks:
            return getattr(self._code, hook)(*arguments)
        if hook == "modify_transition":
            command, seen = arguments
            return checked(self.name, hook, replace(seen, text=await self._run(hook, command, seen.text)))
        result = await self._run(hook, *arguments)
        blocked = hook == "filter_action" and isinstance(result, dict) and "blocked" in result
        return checked(self.name, hook, Blocked(result["blocked"]) if blocked else result)

    async def close(self) -> None:
        await self._cleanup.aclose()

    async def _run(self, hook: str, *arguments: str) -> Any:
        try:
            if not self._sandbox:
                self._sandbox = (await self._cleanup.enter_async_context(open_attempt(_HOME, self._config))).sandbox
        except UserError as error:
            raise WrapperError(self.name, f"it has no sandbox: {error}") from error
        state = self._state | ({"probe": await self._inner.look(self._code.probe)} if self._code.probe else {})
        given = json.dumps({"source": self._code.source, "hook": hook, "arguments": arguments, "state": state})
        command = f"PYTHONHASHSEED=0 python3 -S -c {shlex.quote(_DRIVER)} <<< {shlex.quote(given)}"
        ran = await self._sandbox.run(command, HOOK_S, None, 1 << 20)
        if ran.timed_out:
            raise WrapperError(self.name, f"{hook} did not return in {HOOK_S:g} s")
        try:
            result, state = json.loads(ran.output)
            self._state = dict(state)
            json.dumps(result, ensure_ascii=False).encode()
        except (ValueError, TypeError, RecursionError):
            last = ran.fatal or ran.output.strip().rpartition("\n")[2]
            raise WrapperError(self.name, f"{hook} raised {last[:300]}") from None
        return result
