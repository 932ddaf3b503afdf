"""An author diagnoses, writes Setup actions and Rules, and decides. It never sees tests or solution."""

from pydantic import BaseModel, Field

from ....configs.growth import RigConfig
from ...llm.client import BadReply
from ...prompts import prompt
from ...tasks.task import Wrapping
from ...wrappers.code import MODULES, defined_hooks
from ...wrappers.kinds import Setup, WrapperError
from ...wrappers.stack import build, kind_of, options_of
from ..author.agent import Author, Rejected
from ..author.files import cut
from ..author.solver import Shell
from .diagnosis import diagnose
from .from_library import allowed_wrappers
from .trial import Decision, Measurement, Stack


class Ready(BaseModel):
    name: str
    strength: float = Field(default=0.5, gt=0, le=1)
    options: dict[str, str | int | list[str]] = {}


class Candidate(BaseModel):
    diagnosis: str = Field(min_length=1, description="The weakness, in a line.")
    setup: list[str] = Field(default=[], max_length=50, description="Shell commands that run before the agent starts.")
    library: list[Ready] = Field(default=[], max_length=4)
    rules: str = Field(default="", max_length=20_000, description="Python source, or empty.")
    probe: str = Field(default="", description='Shell whose output the rules get as state["probe"], or empty.')

    def stack(self) -> Stack:
        setup = [Wrapping("setup", options={"run": self.setup})] if self.setup else []
        ready = [Wrapping(each.name, each.strength, each.options) for each in self.library]
        ready.sort(key=lambda wrapping: not issubclass(kind_of(wrapping.name), Setup))
        code = [Wrapping("code", options={"source": self.rules, "probe": self.probe})] if self.rules.strip() else []
        return (*setup, *ready, *code)


class Ruling(BaseModel):
    reason: str
    decision: Decision


class ByAuthor:
    def __init__(self, baseline: Measurement, config: RigConfig, author: Author) -> None:
        self._baseline, self._config, self._author = baseline, config, author
        self._signs = self.diagnosis = diagnose(baseline.graded)
        self._tried: list[tuple[Candidate, Measurement, str]] = []

    async def write(self) -> Stack | None:
        kinds = {name: kind_of(name) for name in allowed_wrappers(self._config)}
        library = [(name, kind.__doc__, list(options_of(kind).model_fields)) for name, kind in kinds.items()]
        question = prompt("rig/write", **self._about(), tried=self._tried, library=library, modules=MODULES)
        author, shell = self._author.reseeded(len(self._tried)), Shell(self._baseline.task, self._author.sandbox)
        try:
            self._candidate = await author.work(question, shell, Candidate, self._check)
        except Rejected as rejected:
            raise BadReply(f"the author wrote no usable wrappers: {rejected}") from None
        finally:
            await shell.env.close()
        self.diagnosis = [self._candidate.diagnosis[:300], *self._signs]
        return self._candidate.stack()

    async def decide(self, trial: Measurement) -> Decision:
        question = prompt("rig/decide", **self._about(), candidate=self._candidate, trial=trial)
        try:
            ruling = await self._author.ask(question, Ruling)
        except BadReply:
            return "reject"  # undecided
        self._tried.append((self._candidate, trial, ruling.reason))
        return ruling.decision

    def _about(self) -> dict[str, object]:
        return {"baseline": self._baseline, "signs": self._signs, "band": self._config, "cut": cut}

    async def _check(self, candidate: Candidate) -> None:
        allowed = allowed_wrappers(self._config)
        for name in {each.name for each in candidate.library} - set(allowed):
            raise Rejected(f"library: {name} is not one of {', '.join(allowed)}")
        if not (stack := candidate.stack()):
            raise Rejected("it has no wrapper: give setup, library or rules")
        try:
            for wrapping in stack:
                build(wrapping, self._baseline.task)
            if candidate.rules.strip():
                defined_hooks(candidate.rules)
        except (WrapperError, ValueError) as error:
            raise Rejected(str(error)) from error
