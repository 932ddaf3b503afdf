"""The Env interface, and its plain implementation: a task in a sandbox."""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Protocol

from ..configs.errors import Outage, SandboxError
from ..configs.sandbox import SandboxConfig
from .attempts.attempt import Attempt, open_attempt
from .harness.relay import Ending, Program, Relay
from .runtime import scratch
from .sandbox.contract import CommandResult, failure
from .tasks.task import Script, Step, Task
from .terminal.tmux import PROCESSES, Terminal, limited
from .trajectory import Keys, Stop, Verdict
from .verifier.grading import grade
from .verifier.report import OUT_OF_TIME, Grade, falls_short, join_grades

_LOOK_S = 20.0


@dataclass(frozen=True)
class Observation:
    text: str
    failed: bool = False
    stop: Stop | None = None
    outputs: tuple[str, ...] = ()
    """The part of the text that each command gave."""
    screen: str = ""
    """After keystrokes, what the terminal shows."""
    blocked: bool = False
    """Whether a wrapper kept an action from running."""


class Env(Protocol):
    @property
    def current(self) -> Step:
        """The step of the task that is being worked on."""

    async def reset(self) -> str:
        """Starts the episode and returns the instruction."""

    async def step(self, actions: Sequence[str] | Sequence[Keys], free: bool = False) -> Observation:
        """Runs commands in the lasting shell, or types keys into the terminal. `free` ones cost the agent no time."""

    async def play(self, script: Script) -> CommandResult:
        """Runs a whole script as the agent, with all of the step's time."""

    async def launch(self, program: Program) -> Ending:
        """Runs a harness as the agent, with what is left of the step's time. No wrapper sees its commands."""

    async def look(self, command: str) -> str:
        """A command's output, apart from the agent's shell and from every wrapper."""

    async def on_claim(self) -> str | None:
        """None lets a claim of completion stand. Text sends the agent back to work."""

    async def advance(self) -> str | None:
        """Ends the work on an instruction, and returns the next one if there is one."""

    async def verify(self) -> Verdict:
        """Grades the present state. It can be repeated and shows the agent nothing."""

    async def close(self) -> None: ...


class TaskEnv:
    def __init__(self, task: Task, config: SandboxConfig) -> None:
        self._task, self._config = task, config
        self._cleanup = AsyncExitStack()
        self._index = 0
        self._grades: list[Grade] = []  # of the steps that are over
        self._terminals: dict[str | None, Terminal] = {}  # by user
        self._touched = False

    async def reset(self) -> str:
        try:
            self._attempt = await self._cleanup.enter_async_context(open_attempt(self._task, self._config))
            return await self._begin()
        except OSError as error:
            raise failure(str(error), error) from error

    async def step(self, actions: Sequence[str] | Sequence[Keys], free: bool = False) -> Observation:
        if keys := [action for action in actions if isinstance(action, Keys)]:
            return await self._type(keys)
        texts, failed = [], False
        for command in map(str, actions):
            limit_s = min(self._time_left_s, (not free and self._config.command_timeout_s) or self._time_left_s)
            self._touched, started = True, time.monotonic()
            result = await self._attempt.run(command, self.current, limit_s)
            # Only time in commands is spent, so waiting for the sampler costs the agent nothing.
            self._time_left_s -= 0 if free else time.monotonic() - started
            texts.append(_describe(result))
            failed |= result.exit_code != 0
            if result.fatal or self._time_left_s <= 0:
                return Observation("\n".join(texts), True, "sandbox" if result.fatal else "time", tuple(texts))
        return Observation("\n".join(texts), failed, None, tuple(texts))

    async def play(self, script: Script) -> CommandResult:
        self._touched = True
        return await self._attempt.act(script, self.current, self._time_left_s)

    async def launch(self, program: Program) -> Ending:
        self._touched = True
        ending = await Relay(self._attempt.sandbox, self.current.agent.user).run(program, self._time_left_s)
        self._time_left_s -= ending.spent_s
        return ending

    async def look(self, command: str) -> str:
        return (await self._attempt.play(Script((), command), self.current, _LOOK_S)).output

    async def on_claim(self) -> str | None:
        return None

    async def advance(self) -> str | None:
        if self._index + 1 == len(self._task.steps) or self._ended:
            return None
        self._grades.append(await self._judge())
        if falls_short(self._grades[-1], self.current):
            return None
        self._index += 1
        try:
            return await self._begin()
        except Outage:
            raise
        except SandboxError as error:  # a step's set-up and health check rest on the agent's earlier work
            self._grades.append(Grade(Verdict("fail", reason=str(error))))
            return None

    async def verify(self) -> Verdict:
        return join_grades(
            self._task, self._grades if self._ended else [*self._grades, await self._judge()], self._config
        )

    async def close(self) -> None:
        await self._cleanup.aclose()

    @property
    def current(self) -> Step:
        return self._task.steps[self._index]

    @property
    def _ended(self) -> bool:
        return len(self._grades) > self._index

    async def _begin(self) -> str:
        self._time_left_s = self.current.agent.timeout_s or self._config.agent_timeout_s
        await self._attempt.begin(self.current)
        return self.current.instruction + self.current.ending

    async def _type(self, keys: Sequence[Keys]) -> Observation:
        if (user := self.current.agent.user) not in self._terminals:
            self._terminals[user] = Terminal(self._attempt.sandbox, user, self._config.command_timeout_s)
            await self._terminals[user].start()
        self._touched, started = True, time.monotonic()
        seen = await self._terminals[user].type(keys, self._time_left_s)
        self._time_left_s -= time.monotonic() - started
        if seen is None:
            del self._terminals[user]
            cause = (await self._attempt.sandbox.run(":", _LOOK_S)).fatal  # such as a limit that was passed
            return Observation(f"[the terminal has ended{cause and f': {cause}'}]", True, "sandbox")
        stop: Stop | None = "time" if self._time_left_s <= 0 else None
        return Observation(limited(seen.news, self._config.max_output_bytes), stop=stop, screen=seen.screen)

    async def _judge(self) -> Grade:
        result = await self._grade(self._attempt)
        if result.verdict.outcome == "error" and self._touched and await self._verifier_works_untouched():
            # Once more, so that a passing fault of the machine is not laid on the agent.
            result = await self._grade(self._attempt)
            if result.verdict.outcome == "error":
                cause = f"the agent's changes broke the verifier: {result.verdict.reason}"
                if result.verdict.reason == OUT_OF_TIME:
                    cause = f"{OUT_OF_TIME} twice: the agent's changes broke the verifier, or the machine is too busy"
                result = Grade(replace(result.verdict, outcome="fail", reason=cause))
        if not result.verdict.success:
            scratch.check_room()
        return result

    async def _grade(self, attempt: Attempt) -> Grade:
        try:
            terminals = self._terminals.values() if attempt is self._attempt else ()
            async with attempt.to_grade(self.current, terminals) as sandbox:
                ours = PROCESSES * len(self._terminals) if sandbox is self._attempt.sandbox else 0
                return await grade(sandbox, self._task, self._index, self._config, ours)
        except Outage:
            raise
        except SandboxError as error:
            return Grade(Verdict("error", reason=str(error)))
        except OSError as error:
            raise Outage(str(failure(str(error), error))) from error

    async def _verifier_works_untouched(self) -> bool:
        try:
            async with open_attempt(self._task, self._config) as control:
                await control.solve(self._task.steps[: self._index])
                await control.begin(self.current)
                return (await self._grade(control)).verdict.outcome != "error"
        except SandboxError:
            return False


def _describe(result: CommandResult) -> str:
    notes = [result.output.strip("\n").rstrip()]
    if result.fatal:
        notes.append(f"[the sandbox stopped: {result.fatal}]")
    elif result.timed_out:
        notes.append("[timed out]")
    elif result.exit_code:
        notes.append(f"[exit status {result.exit_code}]")
    if result.shell_ended:
        notes.append("[the shell ended; this is a new one]")
    return "\n".join(note for note in notes if note)
