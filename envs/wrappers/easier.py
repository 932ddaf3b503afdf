"""The library's wrappers that make a task easier."""

import math
import re
import shlex
from dataclasses import replace
from functools import cached_property

from ...configs.section import Names
from ..env import Observation
from ..prompts import prompt
from ..tasks.task import Script, Task
from ..terminal.syntax import programs, statements
from .kinds import Rules, Setup

_DRAFT = "draft.txt"
_SETTING = re.compile(r"(set|cd|export|source|shopt|function)\s|\w+=|\w+\s*\(\)")


def reference_statements(task: Task) -> list[str]:
    solution = task.steps[0].solution
    return statements(solution.shell_text) if solution else []


def in_small_steps(task: Task) -> list[str]:
    """The reference's statements, with a last `COMMAND > FILE` as two: making the output, and putting it there."""
    *script, last = reference_statements(task) or [""]
    if not (writes := re.fullmatch(r"(.*[^>\d&]) ?> ?([\w./-]+)", last)):
        return [*script, last] if last else []
    return [*script, f"{writes[1].rstrip()} > {_DRAFT}", f"mv {_DRAFT} {writes[2]}"]


def work_in(script: list[str]) -> list[str]:
    return [statement for statement in script if not _SETTING.match(statement)]


class Given(Setup):
    """These `run` first."""

    run: Names

    def commands(self) -> tuple[str, ...]:
        return self.run


class HeadStart(Setup):
    """The reference solution has been run in part: a third, up to all but its last step, which is then also named."""

    harder, uses_reference = False, True
    _output, _opened = "", False

    @cached_property
    def _parts(self) -> tuple[list[str], list[str]]:
        script = in_small_steps(self.task)
        work = [place for place, statement in enumerate(script) if work_in([statement])]
        cut = work[math.ceil(min(self.level / 3, 1) * (len(work) - 1))] if work else 0
        return script[:cut], script[cut:]

    def commands(self) -> list[str]:
        return [shlex.join(["bash", "-c", "\n".join(self._parts[0])])] if work_in(self._parts[0]) else []

    def ran(self, command: str, output: str) -> None:
        self._output = output

    def opening(self, instruction: str) -> str:
        done, rest = map(work_in, self._parts)
        last = rest[0] if rest and self.level == self.levels else ""
        if self._opened or not (done or last):
            return instruction
        self._opened = True
        return f"{instruction.rstrip()}\n{prompt('wrappers/done', commands=done, output=self._output, last=last)}"

    def reference(self, script: Script) -> Script:
        done, rest = self._parts
        return replace(script, command="\n".join([*(line for line in done if not work_in([line])), *rest]))


class Preview(Rules):
    """The looking is already done: the agent is shown the workdir, then also the start of the files that are named."""

    harder, levels = False, 2

    def opening(self, instruction: str) -> str:
        listed = self.look("LC_ALL=C ls | head -n 40")
        named = [name for name in listed.splitlines() if name in instruction][:4] if self.level > 1 else []
        heads = {name: self.look(f"grep -sIm 10 '' ./{shlex.quote(name)} | head -c 1000").strip() for name in named}
        return f"{instruction.rstrip()}\n{prompt('wrappers/preview', listed=listed.split(), heads=heads)}"


class _Prompter(Rules):
    """Shows the next of its hints, until a command that works has run the program which the hint names."""

    harder = False
    _at = 0

    def _hints(self) -> list[str]:
        raise NotImplementedError

    def _is_done(self, command: str) -> bool:
        named = re.match(r"[a-z][\w-]*", self._hints()[self._at])
        return not named or named[0] in programs(command)

    def _is_due(self, after_failure: bool) -> bool:
        return True

    def _with_hint(self, text: str, after_failure: bool) -> str:
        if self._at >= len(self._hints()) or not self._is_due(after_failure):
            return text
        return f"{text.rstrip()}\n{prompt('wrappers/hint', hint=self._hints()[self._at])}".lstrip("\n")

    def opening(self, instruction: str) -> str:
        return self._with_hint(instruction, False)

    def modify_transition(self, command: str, seen: Observation) -> Observation:
        self._at += self._at < len(self._hints()) and not seen.failed and self._is_done(command)
        return replace(seen, text=self._with_hint(seen.text, seen.failed))


class Hint(_Prompter):
    """The next of `hints`, or of the task's own: after a command that failed, then also before each step."""

    levels = 2
    hints: Names = ()

    def _hints(self) -> list[str]:
        return list(self.hints or self.task.hints)

    def _is_due(self, after_failure: bool) -> bool:
        return after_failure or self.level > 1


class ReferenceHint(_Prompter):
    """The start of the reference solution's next command: an eighth, up to all of it."""

    uses_reference, levels = True, 8

    @cached_property
    def _work(self) -> list[str]:
        return work_in(reference_statements(self.task))

    def _hints(self) -> list[str]:
        cut = [(command, math.ceil(len(command) * self.level / self.levels)) for command in self._work]
        return [command if length >= len(command) else f"{command[:length]}..." for command, length in cut]

    def _is_done(self, command: str) -> bool:
        return set(programs(self._work[self._at])[:1]) <= set(programs(command))


class ClaimGuard(Rules):
    """A claim of completion that the verifier would fail is refused: once, up to four times."""

    harder = False
    _refusals = 0

    def on_claim(self) -> str | None:
        if self._refusals >= self.level or self.solved():
            return None
        self._refusals += 1
        return prompt("wrappers/not_done")
