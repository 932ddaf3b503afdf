"""The four ways in which the author makes a task of a workspace."""

import random
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from ...llm.client import BadReply
from .agent import Desk, overview
from .dropped import Dropped
from .environment import REFERENCE, Site
from .rounds import Round, failures, solve, solved_round, with_tests
from .workspace import Workspace

PROPOSALS, FOLLOW_UPS, FACTS = 5, 6, 3
Instruction = Annotated[str, StringConstraints(strip_whitespace=True, min_length=10, max_length=20_000)]


class Request(BaseModel):
    instruction: Instruction


class Proposals(BaseModel):
    instructions: list[Instruction] = Field(min_length=1, max_length=PROPOSALS)


class Fact(BaseModel):
    path: str = Field(description="In the reference, as it is listed.")
    quote: str = Field(min_length=2, description="Its exact text there.")


class Dependency(BaseModel):
    instruction: Instruction | None = Field(description="Null if no task in the workspace would need the reference.")
    facts: list[Fact] = []


class FollowUp(BaseModel):
    instruction: Instruction | None = Field(description="Null if there is nothing more to ask.")


async def intent(site: Site, desk: Desk) -> Round:
    """What the user asked. The author does not see what the agent did, so it cannot ask for the agent's choices."""
    if not site.workspace.request:
        raise Dropped("it has no request")
    return await solved_round(site, desk, (await desk.ask("intent", site, Request)).instruction)


async def single(site: Site, desk: Desk) -> Round:
    """Of several proposals, a valid one at random."""
    proposals = (await desk.ask("single", site, Proposals, count=PROPOSALS)).instructions
    *others, last = random.Random(desk.seed).sample(proposals, len(proposals))
    for instruction in others:
        try:
            return await solved_round(site, desk, instruction)
        except (Dropped, BadReply):
            continue
    return await solved_round(site, desk, last)


async def cross(site: Site, desk: Desk, partners: Iterable[Workspace]) -> tuple[Site, Round]:
    """A task that needs facts from another workspace, which is there to be read."""
    for partner in partners:
        paired = replace(site, reference=[file for file in partner.shown if not file.path.startswith("/")])
        values = {"others": overview(paired.reference), "place": REFERENCE, "count": FACTS}
        reply = await desk.ask("cross", paired, Dependency, partial(_needs_reference, paired), **values)
        if reply.instruction:
            pointer = f"\n\nThe project in {REFERENCE} is there to be read. Do not change it."
            return paired, await solved_round(paired, desk, reply.instruction + pointer)
    raise Dropped("no other workspace goes with it")


def _needs_reference(site: Site, reply: Dependency) -> None:
    if not reply.instruction:
        return
    if len({fact.quote for fact in reply.facts}) < FACTS:
        raise ValueError(f"it needs {FACTS} different facts")
    texts = {file.path: file.text for file in site.reference}
    for fact in reply.facts:
        if fact.quote not in texts.get(fact.path.removeprefix(f"{REFERENCE}/"), ""):
            raise ValueError(f"the reference's {fact.path} does not hold {fact.quote!r}")
        if fact.quote in reply.instruction or any(fact.quote in file.text for file in site.workspace.shown):
            raise ValueError(f"{fact.quote!r} can be had without the reference")


async def multi_round(site: Site, desk: Desk) -> list[Round]:
    """A simulated user follows up. The talk ends at a round that fails even after a repair, which is left out."""
    done = [await intent(site, desk)]
    while len(done) <= FOLLOW_UPS and (
        asked := (await desk.ask("follow_up", site, FollowUp, earlier=done)).instruction
    ):
        try:
            done.append(await _follow_up(site, desk, done, asked))
        except (Dropped, BadReply):
            break
    if len(done) < 2:
        raise Dropped("fewer than two rounds pass")
    return done


async def _follow_up(site: Site, desk: Desk, done: list[Round], instruction: str) -> Round:
    """A task's reference must pass at every step, so a repair joins its round, and the symptoms the instruction."""
    round = await with_tests(site, desk, done, instruction)
    round = replace(round, solution=await solve(site, desk, done, instruction))
    if failed := await failures(site, [*done, round], round.tests):
        symptoms = (await desk.ask("symptoms", site, Request, instruction=instruction, failed=failed)).instruction
        repair = await solve(site, desk, [*done, round], symptoms)
        round = Round(f"{instruction}\n\n{symptoms}", round.tests, f"(\n{round.solution}\n)\n{repair}")
        if await failures(site, [*done, round], round.tests):
            raise Dropped("no solution passes its tests")
    return round
