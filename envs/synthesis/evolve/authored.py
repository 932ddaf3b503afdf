"""Evolution by an author: read the steps, propose, review, modify, and judge by the rubric."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field

from ....configs.errors import UserError
from ....configs.growth import Direction, Effort, EvolveConfig
from ...gate.gate import play
from ...llm.client import LLMClient
from ...llm.edits import Edit, apply_edits
from ...prompts import prompt
from ...seeds import derive_seed
from ...tasks.read import read_task
from ...tasks.task import Task
from .validator import CandidateValidator, Child, Rejected, copy_as_child, descent

_EDITABLE = ("instruction.md", "environment", "solution", "tests", "steps")
_FILE_CHARS, _ALL_CHARS, _LISTED = 12_000, 48_000, 200


class Pair(BaseModel):
    scenario: str = Field(min_length=1, description="The situation that the agent is in.")
    skill: str = Field(min_length=1, description="What it must do in it.")


class Reading(BaseModel):
    steps: list[Pair] = Field(min_length=1, max_length=100)


class Proposal(BaseModel):
    steps: list[Pair] = Field(min_length=1, max_length=100, description="The whole new sequence.")
    plan: str = Field(min_length=1, description="What to change in instruction, environment, solution and tests.")


class Judgement(BaseModel):
    reason: str
    accept: bool


class Modification(BaseModel):
    edits: list[Edit] = Field(max_length=200)
    trial: str | None = Field(default=None, description="A shell script to try first, or null when the task is ready.")


@dataclass(frozen=True)
class Authored:
    """One try at one direction."""

    parent: Task
    direction: Direction
    config: EvolveConfig
    seed: int
    author: LLMClient
    validator: CandidateValidator

    async def child(self) -> Child:
        if not (self.parent.path / "task.toml").exists():
            raise Rejected("it is a Terminal-Bench 1 task; convert it to Harbor's format")
        files = show_files(self.parent.path)
        # One seed for all directions, so that a task is read once.
        steps = (await self.author.ask(prompt("evolve/read", files=files), Reading, 0)).steps
        proposal = await self._reviewed_proposal(files, steps)
        with self.validator.staging(self.parent) as folder:
            steps_now = [[pair.scenario, pair.skill] for pair in proposal.steps]
            metadata = {**descent(self.parent, self.direction), "sequence": steps_now, "plan": proposal.plan}
            copy_as_child(self.parent, folder, metadata)
            return self.validator.keep(await self._modify(folder, proposal))

    async def _reviewed_proposal(self, files: str, steps: list[Pair]) -> Proposal:
        about = {"files": files, "steps": steps, "direction": self.direction, "effort": self.config.effort}
        fits = partial(_check_edit, steps, direction=self.direction, effort=self.config.effort)
        proposal, objection = None, ""
        for number in range(self.config.reviews):
            question = prompt("evolve/propose", **about, rejected=proposal, objection=objection)
            proposal = await self.author.ask(question, Proposal, derive_seed(self.seed, "propose", number), fits)
            review = await self.author.ask(prompt("evolve/review", **about, proposal=proposal), Judgement, self.seed)
            if review.accept:
                return proposal
            objection = review.reason
        raise Rejected(f"the reviewer rejected {self.config.reviews} plans; the last: {objection[:300]}")

    async def _modify(self, folder: Path, proposal: Proposal) -> Child:
        """Each reply edits the files as they stand, and hears of its trial's output or of why it was rejected."""
        trials, repairs, news = self.config.trials, self.config.repairs, list[str]()
        while True:
            question = prompt("evolve/modify", files=show_files(folder), proposal=proposal, news=news, trials=trials)
            reply = await self.author.ask(question, Modification, derive_seed(self.seed, len(news)), _check_paths)
            apply_edits(reply.edits, folder)
            if reply.trial and trials:
                trials -= 1
                news.append(await self._try(folder, reply.trial))
                continue
            try:
                return await self._judged(folder, proposal)
            except Rejected as rejected:
                if (repairs := repairs - 1) < 0:
                    raise Rejected(f"after {self.config.repairs} repairs, {rejected}") from None
                news.append(prompt("evolve/rejected", reason=str(rejected)))

    async def _try(self, folder: Path, script: str) -> str:
        config = self.validator.config
        try:
            task = read_task(folder)
            verdict, output = await play(replace(task, steps=task.steps[:1]), config, script=script)
        except UserError as error:
            return prompt("evolve/rejected", reason=str(error).replace(f"{folder}/", ""))
        return prompt("evolve/tried", script=script, output=output[-_FILE_CHARS:], verdict=verdict)

    async def _judged(self, folder: Path, proposal: Proposal) -> Child:
        child = await self.validator.examine(folder, self.parent)
        question = prompt("evolve/rubric", files=show_files(folder), proposal=proposal)
        if not (judgement := await self.author.ask(question, Judgement, self.seed)).accept:
            raise Rejected(f"it fails the rubric: {judgement.reason[:1000]}")
        return child


def show_files(task: Path) -> str:
    """The files that an author may edit. Small ones come first, and those that do not fit are only named."""
    paths = [path for name in _EDITABLE for path in (task / name, *(task / name).rglob("*")) if path.is_file()]
    paths.sort(key=lambda path: (path.is_relative_to(task / "environment"), path.stat().st_size, path))
    shown, room = [], _ALL_CHARS
    for path in paths[:_LISTED]:
        text = None
        if (size := path.stat().st_size) <= min(_FILE_CHARS, room) and b"\0" not in (content := path.read_bytes()):
            text, room = content.decode("utf-8-sig", "replace").replace("\r\n", "\n"), room - size
        shown.append((path.relative_to(task), size, text))
    return prompt("evolve/files", shown=shown, more=len(paths[_LISTED:]))


def _check_paths(reply: Modification) -> None:
    """The manifest and compose files say what the sandbox is given, so they are not the author's."""
    for edit in reply.edits:
        if edit.path.split("/")[0] not in _EDITABLE or "compose.y" in edit.path.rpartition("/")[2]:
            raise ValueError(f"{edit.path} cannot be edited; only {', '.join(_EDITABLE)} can, and no compose file")


def _check_edit(old: Sequence[Pair], proposal: Proposal, direction: Direction, effort: Effort) -> None:
    new = proposal.steps
    if direction == "length":
        if len(new) <= len(old) or (effort == "low" and len(new) > len(old) + 1):
            raise ValueError(f"steps: insert {'one pair' if effort == 'low' else 'pairs'} among the {len(old)} given")
        return
    if len(new) != len(old):
        raise ValueError(f"steps: a {direction} is swapped in place, so there must be {len(old)} pairs")
    changed = [n for n in range(len(old)) if getattr(old[n], direction) != getattr(new[n], direction)]
    if not changed:
        raise ValueError(f"steps: no {direction} has changed")
    if effort != "max" and changed[-1] - changed[0] >= (1 if effort == "low" else len(changed)):
        raise ValueError(f"steps: change {'one pair' if effort == 'low' else 'one span'}; copy the rest word for word")
