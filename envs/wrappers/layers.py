"""The three kinds of wrapper, each an Env around another. The verdict is always the inner verifier's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..env import Env, Observation
from ..harness.relay import Ending, Program
from ..sandbox.contract import CommandResult
from ..tasks.task import Script, Step
from ..trajectory import Keys, Verdict
from .hooks import Hooks
from .kinds import Blocked, WrapperError

Actions = Sequence[str] | Sequence[Keys]
PERSISTENCE = 5  # how often a script that is blocked is tried


class _DelegatingEnv:
    def __init__(self, inner: Env) -> None:
        self._inner = inner

    @property
    def current(self) -> Step:
        return self._inner.current

    async def step(self, actions: Actions, free: bool = False) -> Observation:
        return await self._inner.step(actions, free)

    async def play(self, script: Script) -> CommandResult:
        return await self._inner.play(script)

    async def launch(self, program: Program) -> Ending:
        return await self._inner.launch(program)

    async def look(self, command: str) -> str:
        return await self._inner.look(command)

    async def on_claim(self) -> str | None:
        return await self._inner.on_claim()


class _HookedEnv(_DelegatingEnv):
    def __init__(self, inner: Env, hooks: Hooks) -> None:
        super().__init__(inner)
        self._hooks = hooks

    async def advance(self) -> str | None:
        following = await self._inner.advance()
        return following and await self._hooks.call("opening", following)

    async def verify(self) -> Verdict:
        return await self._inner.verify()

    async def close(self) -> None:
        try:
            await self._hooks.close()
        finally:
            await self._inner.close()


class SetupEnv(_HookedEnv):
    async def reset(self) -> str:
        instruction = await self._inner.reset()
        self._solution = self.current.solution
        for command in await self._hooks.call("commands"):
            seen = await self._inner.step([command], free=True)
            if seen.failed and not seen.blocked:
                raise WrapperError(self._hooks.name, f"`{command[:100]}` gave: {seen.text[-300:]}")
            await self._hooks.call("ran", command, seen.text)
        return await self._hooks.call("opening", instruction)

    async def play(self, script: Script) -> CommandResult:
        is_reference = script == self._solution
        return await self._inner.play(await self._hooks.call("reference", script) if is_reference else script)


class RulesEnv(_HookedEnv):
    async def reset(self) -> str:
        return await self._hooks.call("opening", await self._inner.reset())

    async def step(self, actions: Actions, free: bool = False) -> Observation:
        if keys := [action for action in actions if isinstance(action, Keys)]:
            return await self._type(keys)
        parts: list[Observation] = []
        for command in map(str, actions):
            allowed = await self._hooks.call("filter_action", command)
            if isinstance(allowed, Blocked):
                seen = Observation(allowed.reason, failed=True, blocked=True)
            else:
                seen = await self._after(allowed, await self._inner.step([allowed], free))
            parts.append(replace(seen, text=await self._hooks.call("filter_observation", seen.text)))
            if seen.stop:
                break
        texts, stop = tuple(part.text for part in parts), parts[-1].stop if parts else None
        failed, blocked = any(part.failed for part in parts), any(part.blocked for part in parts)
        return Observation("\n".join(texts), failed, stop, texts, blocked=blocked)

    async def play(self, script: Script) -> CommandResult:
        """The rules see the script's text as one command."""
        text = script.shell_text or script.command
        for _ in range(PERSISTENCE):
            allowed = await self._hooks.call("filter_action", text)
            if not isinstance(allowed, Blocked):
                return await self._inner.play(script if allowed == text else replace(script, command=allowed))
        return CommandResult(allowed.reason, 1)

    async def on_claim(self) -> str | None:
        return await self._hooks.call("on_claim") or await self._inner.on_claim()

    async def _after(self, command: str, seen: Observation) -> Observation:
        changed = seen if seen.blocked else await self._hooks.call("modify_transition", command, seen)
        return replace(changed, stop=seen.stop or changed.stop)

    async def _type(self, keys: Sequence[Keys]) -> Observation:
        """Keystrokes that end a line count as a command. A batch has one output."""
        typed, commands, reasons = [], [], []
        for key in keys:
            if key.text.endswith("\n") and key.text.strip():
                allowed = await self._hooks.call("filter_action", key.text[:-1])
                if isinstance(allowed, Blocked):
                    reasons.append(allowed.reason)
                    continue
                commands.append(allowed)
                key = replace(key, text=f"{allowed}\n")
            typed.append(key)
        seen = await self._inner.step(typed or [Keys("", 0)])
        seen = await self._after("\n".join(commands), seen) if commands else seen
        text = await self._hooks.call("filter_observation", "\n".join([seen.text, *reasons]))
        screen = seen.screen if text == seen.text else text
        blocked = seen.blocked or bool(reasons)
        return replace(seen, text=text, screen=screen, failed=seen.failed or blocked, blocked=blocked)


class ChainEnv(_DelegatingEnv):
    """The second task starts when the first ends, even in failure. They share the turns, and both must pass."""

    def __init__(self, first: Env, second: Callable[[], Env]) -> None:
        super().__init__(first)
        self._second = second
        self._first_verdict: Verdict | None = None

    async def reset(self) -> str:
        return await self._inner.reset()

    async def advance(self) -> str | None:
        if (following := await self._inner.advance()) or self._first_verdict:
            return following
        self._first_verdict = await self._inner.verify()
        await self._inner.close()
        self._inner = self._second()
        return await self._inner.reset()

    async def verify(self) -> Verdict:
        verdict = await self._inner.verify()
        first, second = self._first_verdict, verdict
        if first is None:
            first, second = verdict, Verdict("fail", reason="the chain's second task was not reached")
        worst = min(first, second, key=lambda verdict: ("error", "fail", "pass").index(verdict.outcome))
        if first.tampered or second.tampered:
            return first if first.tampered else second
        passed, total = first.passed + second.passed, first.total + second.total
        return replace(worst, passed=passed, total=total, checks=first.checks + second.checks)

    async def close(self) -> None:
        await self._inner.close()
