"""The four ways in which the author makes a task of a workspace."""

import random
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from ...llm.client import BadReply
from .agent import WorkspaceAgent, overview
from .dropped import Dropped
from .environment import REFERENCE, WorkspaceEnvironment
from .replay.workspace import Workspace
from .rounds import Round, failures, solve, solved_round, with_tests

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


async def intent(env: WorkspaceEnvironment, agent: WorkspaceAgent) -> Round:
    """What the user asked. The author does not see what the agent did, so it cannot ask for the agent's choices."""
    if not env.workspace.request:
        raise Dropped("it has no request")
    return await solved_round(env, agent, (await agent.ask("intent", env, Request)).instruction)


async def single(env: WorkspaceEnvironment, agent: WorkspaceAgent) -> Round:
    """Of several proposals, a valid one at random."""
    proposals = (await agent.ask("single", env, Proposals, count=PROPOSALS)).instructions
    *others, last = random.Random(agent.seed).sample(proposals, len(proposals))
    for instruction in others:
        try:
            return await solved_round(env, agent, instruction)
        except (Dropped, BadReply):
            continue
    return await solved_round(env, agent, last)


async def cross(
    env: WorkspaceEnvironment, agent: WorkspaceAgent, partners: Iterable[Workspace]
) -> tuple[WorkspaceEnvironment, Round]:
    """A task that needs facts from another workspace, which is there to be read."""
    for partner in partners:
        paired = replace(env, reference=[file for file in partner.shown if not file.path.startswith("/")])
        values = {"others": overview(paired.reference), "place": REFERENCE, "count": FACTS}
        reply = await agent.ask("cross", paired, Dependency, partial(_needs_reference, paired), **values)
        if reply.instruction:
            pointer = f"\n\nThe project in {REFERENCE} is there to be read. Do not change it."
            return paired, await solved_round(paired, agent, reply.instruction + pointer)
    raise Dropped("no other workspace goes with it")


def _needs_reference(env: WorkspaceEnvironment, reply: Dependency) -> None:
    if not reply.instruction:
        return
    if len({fact.quote for fact in reply.facts}) < FACTS:
        raise ValueError(f"it needs {FACTS} different facts")
    texts = {file.path: file.text for file in env.reference}
    for fact in reply.facts:
        if fact.quote not in texts.get(fact.path.removeprefix(f"{REFERENCE}/"), ""):
            raise ValueError(f"the reference's {fact.path} does not hold {fact.quote!r}")
        if fact.quote in reply.instruction or any(fact.quote in file.text for file in env.workspace.shown):
            raise ValueError(f"{fact.quote!r} can be had without the reference")


async def multi_round(env: WorkspaceEnvironment, agent: WorkspaceAgent) -> list[Round]:
    """A simulated user follows up. The talk ends at a round that fails even after a repair, which is left out."""
    done = [await intent(env, agent)]
    while len(done) <= FOLLOW_UPS and (
        asked := (await agent.ask("follow_up", env, FollowUp, earlier=done)).instruction
    ):
        try:
            done.append(await _follow_up(env, agent, done, asked))
        except (Dropped, BadReply):
            break
    if len(done) < 2:
        raise Dropped("fewer than two rounds pass")
    return done


async def _follow_up(env: WorkspaceEnvironment, agent: WorkspaceAgent, done: list[Round], instruction: str) -> Round:
    """A task's reference must pass at every step, so a repair joins its round, and the symptoms the instruction."""
    round = await with_tests(env, agent, done, instruction)
    round = replace(round, solution=await solve(env, agent, done, instruction))
    if failed := await failures(env, [*done, round], round.tests):
        symptoms = (await agent.ask("symptoms", env, Request, instruction=instruction, failed=failed)).instruction
        repair = await solve(env, agent, [*done, round], symptoms)
        round = Round(f"{instruction}\n\n{symptoms}", round.tests, f"(\n{round.solution}\n)\n{repair}")
        if await failures(env, [*done, round], round.tests):
            raise Dropped("no solution passes its tests")
    return round
