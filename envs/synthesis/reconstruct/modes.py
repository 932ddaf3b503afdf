"""The four ways in which the author makes a task of a workspace."""

import random
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from ...llm.client import BadReply
from ...prompts import prompt
from ..author.agent import Author, Rejected
from ..author.files import overview
from .dropped import Dropped
from .environment import REFERENCE, WorkspaceEnvironment
from .replay.workspace import Workspace
from .rounds import Round, write_round

PROPOSALS, FOLLOW_UPS, FACTS = 5, 6, 3
Instruction = Annotated[str, StringConstraints(strip_whitespace=True, min_length=10, max_length=20_000)]


class Proposals(BaseModel):
    instructions: list[Instruction] = Field(min_length=1, max_length=PROPOSALS)


class Fact(BaseModel):
    path: str = Field(description="In the reference, as it is listed.")
    quote: str = Field(min_length=2, description="Its exact text there.")


class Dependency(BaseModel):
    instruction: Instruction | None = Field(description="Null if no task in the workspace would need the reference.")
    facts: list[Fact] = []


async def intent(env: WorkspaceEnvironment, author: Author) -> Round:
    """What the user asked."""
    if not env.workspace.request:
        raise Dropped("it has no request")
    return await write_round(env, author, "intent", env.workspace.request)


async def single(env: WorkspaceEnvironment, author: Author) -> Round:
    """Of several proposals, a valid one at random."""
    question = prompt("reconstruct/single", count=PROPOSALS, root=env.workspace.root, files=await _overview(env))
    proposals = (await author.ask(question, Proposals)).instructions
    *others, last = random.Random(author.seed).sample(proposals, len(proposals))
    for idea in others:
        with suppress(Dropped, Rejected, BadReply):
            return await write_round(env, author, "single", idea)
    return await write_round(env, author, "single", last)


async def cross(
    env: WorkspaceEnvironment, author: Author, partners: Iterable[Workspace]
) -> tuple[WorkspaceEnvironment, Round]:
    """A task that needs facts from another workspace, which is there to be read."""
    for partner in partners:
        paired = replace(env, reference=[file for file in partner.shown if not file.path.startswith("/")])
        question = prompt("reconstruct/cross", place=REFERENCE, count=FACTS, files=await _overview(paired))
        if idea := (await author.ask(question, Dependency, partial(_needs_reference, paired))).instruction:
            idea += f"\n\nThe project in {REFERENCE} is there to be read, and must not be changed. Say so."
            return paired, await write_round(paired, author, "cross", idea)
    raise Dropped("no other workspace goes with it")


async def multi_round(env: WorkspaceEnvironment, author: Author) -> list[Round]:
    """A simulated user follows up. The talk ends at a round that is not admitted, which is left out."""
    done = [await intent(env, author)]
    with suppress(Dropped, Rejected, BadReply):
        while len(done) <= FOLLOW_UPS:
            done.append(await write_round(env, author, "follow_up", earlier=done))
    if len(done) < 2:
        raise Dropped("fewer than two rounds pass")
    return done


async def _overview(env: WorkspaceEnvironment) -> str:
    async with env.bare_task() as task:
        return overview(task.path)


def _needs_reference(env: WorkspaceEnvironment, reply: Dependency) -> None:
    if not reply.instruction:
        return
    if len({fact.quote for fact in reply.facts}) < FACTS:
        raise ValueError(f"it needs {FACTS} different facts")
    texts = {file.path: file.text for file in env.reference}
    for fact in reply.facts:
        if fact.quote not in texts.get(re.sub(rf"^(environment)?{REFERENCE}/", "", fact.path), ""):
            raise ValueError(f"the reference's {fact.path} does not hold {fact.quote!r}")
        if fact.quote in reply.instruction or any(fact.quote in file.text for file in env.workspace.shown):
            raise ValueError(f"{fact.quote!r} can be had without the reference")
