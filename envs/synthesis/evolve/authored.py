"""Evolution by an author: propose, review, modify, and prove the child harder and fair."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel, Field

from ....configs.growth import Direction, Effort, EvolveConfig
from ...paths import within
from ...prompts import prompt
from ...tasks.task import Task
from ..author.admission import prove_fair
from ..author.agent import Author, Rejected
from ..author.editor import TaskEditor
from ..author.files import cut, difference, overview
from ..author.image import CHANGES, OVERLAY, can_build, inputs_of_other_builds, runs_programs, write_dockerfile
from ..author.running import load
from .duplicates import sketch_of_change
from .manifest import copy_task, metadata_of, write_child_manifest
from .validator import CandidateValidator, Child, descent, refuse_easier

_BUILD_FILE = re.compile(r"(?i)dockerfile|compose\.ya?ml|\.dockerignore|^environment/\.env")


class Pair(BaseModel):
    scenario: str = Field(min_length=1, description="The situation that the agent is in.")
    skill: str = Field(min_length=1, description="What it must do in it.")


class Proposal(BaseModel):
    before: list[Pair] = Field(min_length=1, max_length=100, description="The present sequence.")
    steps: list[Pair] = Field(min_length=1, max_length=100, description="The whole new sequence.")
    plan: str = Field(min_length=1, description="What to change in instruction, environment, solution and tests.")


class Judgement(BaseModel):
    reason: str
    accept: bool


class Submission(BaseModel):
    summary: str = Field(description="What is harder now, in a sentence or two.")
    give_up: bool = Field(default=False, description="True if the plan cannot be carried out. Say why in `summary`.")


@dataclass(frozen=True)
class Authored:
    """One try at one direction."""

    parent: Task
    source: Child
    """The parent in the form that is edited, which `adopt` gives."""
    direction: Direction
    config: EvolveConfig
    author: Author
    validator: CandidateValidator

    async def child(self) -> Child:
        proposal = await self._propose()
        with self.validator.staging(self.parent) as folder:
            copy_task(self.source.task.path, folder)
            return self.validator.keep(await self._modify(folder, proposal))

    async def _propose(self) -> Proposal:
        task = self.source.task
        terms = {"direction": self.direction, "effort": self.config.effort}
        plan, steps = (cut(str(metadata_of(task).get(key, "")), 4000) for key in ("plan", "sequence"))
        about = {**terms, "last_plan": plan, "last_steps": steps}

        async def review(proposal: Proposal) -> None:
            _check_edit(proposal, self.direction, self.config.effort)
            question = prompt("evolve/review", files=overview(task.path), proposal=proposal, **about)
            if not (judgement := await self.author.ask(question, Judgement)).accept:
                raise Rejected(
                    f"the reviewer rejected the plan: {cut(judgement.reason, 2000)}\nIt was: {proposal.plan}"
                )

        tools = TaskEditor(task, self.author.sandbox)
        return await self.author.work(
            prompt("evolve/propose", **about), tools, Proposal, review, self.config.reviews - 1
        )

    async def _modify(self, folder: Path, proposal: Proposal) -> Child:
        source, config, admitted = self.source.task, self.author.sandbox, list[Child]()
        frozen, builds = runs_programs(folder), can_build(config)
        built_from = sorted(set(inputs_of_other_builds(source)))
        sequence = [[pair.scenario, pair.skill] for pair in proposal.steps]
        metadata = {**descent(self.parent, self.direction), "sequence": sequence, "plan": proposal.plan}

        def editable(path: str) -> bool:
            """The manifest and the build files say what the sandbox is given, so they are not the author's."""
            if path.startswith(f"{OVERLAY}/") or path == CHANGES:
                return builds or path != CHANGES
            if any(fnmatchcase(path, pattern) for pattern in built_from):
                return False
            own = ("instruction.md", "solution/", "tests/", "steps/", *(() if frozen else ("environment/",)))
            return path.startswith(own) and not _BUILD_FILE.search(path) and not within(OVERLAY, path)

        def settle() -> None:
            write_dockerfile(folder)
            write_child_manifest(source, folder, {**metadata, "change": sketch_of_change(source.path, folder)})

        async def admit(submission: Submission) -> None:
            if submission.give_up:
                return
            task = await tools.current()
            refuse_easier(source.path, folder)
            child = await self.validator.examine(folder, source)
            if child.checks < self.source.checks:
                raise Rejected(f"it is easier: it has {child.checks} checks, and its parent has {self.source.checks}")
            changes = difference(source.path, folder)
            proof = await prove_fair(task, self.author, proposal.plan, changes)
            facts = {"summary": cut(submission.summary, 1000), "difference": difference(source.path, folder, 8000)}
            admitted.append(
                replace(child, facts={**facts, "solver_attempts": proof.attempts, "solver_turns": proof.turns})
            )

        settle()
        tools = TaskEditor(await load(folder, config), config, editable, settle)
        rules = {"frozen": frozen, "can_build": builds, "overlay": OVERLAY, "changes": CHANGES}
        brief = prompt("evolve/modify", proposal=proposal, built_from=built_from, **rules)
        last = await self.author.work(brief, tools, Submission, admit, self.config.repairs, self.config.trials + 1)
        if last.give_up:
            raise Rejected(f"the author gave up its plan: {cut(last.summary, 1000)}")
        return admitted[-1]


def _check_edit(proposal: Proposal, direction: Direction, effort: Effort) -> None:
    old, new = proposal.before, proposal.steps
    if direction == "length":
        if len(new) <= len(old) or (effort == "low" and len(new) > len(old) + 1):
            raise Rejected(
                f"steps: insert {'one pair' if effort == 'low' else 'pairs'} among the {len(old)} of `before`"
            )
        return
    if len(new) != len(old):
        raise Rejected(f"steps: a {direction} is swapped in place, so there must be {len(old)} pairs")
    changed = [n for n in range(len(old)) if getattr(old[n], direction) != getattr(new[n], direction)]
    if not changed:
        raise Rejected(f"steps: no {direction} has changed")
    if effort != "max" and changed[-1] - changed[0] >= (1 if effort == "low" else len(changed)):
        raise Rejected(f"steps: change {'one pair' if effort == 'low' else 'one span'}; copy the rest word for word")
