"""The library's wrappers that make a task harder."""

import shlex
from dataclasses import replace
from pathlib import PurePosixPath

from ...configs.section import Names, Size
from ..env import Observation
from ..prompts import prompt
from ..terminal.syntax import programs
from ..words import TEXT_ENDINGS, WORDS
from .kinds import Blocked, Rules, Setup


class MissingTool(Rules):
    """Some of the `tools` are not found: the first one, up to all."""

    tools: Names = ("ls", "cat", "grep", "sed")

    def filter_action(self, command: str) -> str | Blocked:
        missing = self.tools[: max(1, round(self.strength * len(self.tools)))]
        tool = next((name for name in programs(command) if name in missing), None)
        return Blocked(f"bash: {tool}: command not found\n[exit status 127]") if tool else command


class FailsFirst(Rules):
    """The first command, or the first that runs `tool`, fails: once with advice to try again, up to three times."""

    tool: str = ""
    _failures = 0

    def filter_action(self, command: str) -> str | Blocked:
        names = programs(command)
        if self._failures >= max(1, self.level - 1) or (self.tool and self.tool not in names):
            return command
        self._failures += 1
        name = self.tool or next(iter(names), "bash")
        return Blocked(prompt("wrappers/failure", program=name, advice=self.level == 1))


class CutOutput(Rules):
    """Of longer output the agent sees only the start: 1,024 characters, down to 16."""

    def filter_observation(self, text: str) -> str:
        limit = 4096 >> 2 * self.level
        return text if len(text) <= limit else f"{text[:limit]}\n[{len(text) - limit} more characters were cut]"


class NoisyOutput(Rules):
    """Lines of a background service's log come among the output: one, up to four."""

    def modify_transition(self, command: str, seen: Observation) -> Observation:
        rng, lines = self.rng(command), seen.text.splitlines()
        for _ in range(self.level):
            name = rng.choice(WORDS) + rng.choice(TEXT_ENDINGS)
            lines.insert(rng.randint(0, len(lines)), prompt("wrappers/noise", name=name, kind=rng.randrange(4)))
        return replace(seen, text="\n".join(lines))


class Distraction(Rules):
    """The instruction comes with remarks about other files, which ask for nothing: one, up to eight."""

    levels = 8

    def opening(self, instruction: str) -> str:
        rng = self.rng()
        names = [word + rng.choice(TEXT_ENDINGS) for word in rng.sample(WORDS, 40) if word not in instruction]
        remarks = [prompt("wrappers/remark", name=name, kind=rng.randrange(6)) for name in names[: self.level]]
        return " ".join([instruction.rstrip(), *remarks])


class LookAlikes(Setup):
    """Files in the workdir get stale twins, those named in the instruction first: one each, up to four."""

    def commands(self) -> list[str]:
        listed = self.look("find . -maxdepth 2 -type f -not -path '*/.*' | LC_ALL=C sort | head -n 50").splitlines()
        paths = [path for path in listed if path.startswith("./")]
        paths.sort(key=lambda path: PurePosixPath(path).name not in self.task.instruction)
        twins = [path + ending for path in paths[:8] for ending in (".bak", ".old", ".orig", "~")[: self.level]]
        loop = f'for twin in {shlex.join(twins)}; do [ -e "$twin" ] || echo stale 2>/dev/null >"$twin"; done'
        return [f"({loop}; true)"] if twins else []


class TightBudget(Rules):
    """The agent is told that it has fewer commands, and is stopped after them: from `commands`, down to a quarter."""

    commands: Size = 8
    _spent = 0

    @property
    def _budget(self) -> int:
        return max(1, round(self.commands * (self.levels + 1 - self.level) / self.levels))

    def opening(self, instruction: str) -> str:
        self._spent = 0
        return f"{instruction.rstrip()}\n{prompt('wrappers/budget', commands=self._budget)}"

    def filter_action(self, command: str) -> str | Blocked:
        self._spent += 1
        return command if self._spent <= self._budget else Blocked("[no commands are left]")

    def modify_transition(self, command: str, seen: Observation) -> Observation:
        return replace(seen, stop="turns") if self._spent >= self._budget else seen
