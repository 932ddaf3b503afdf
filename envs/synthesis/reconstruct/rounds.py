"""One instruction's hidden tests, written first, and then a solution that is found without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote

from pydantic import BaseModel, Field

from ...tasks.write import Draft, File, step_folder
from ...terminal.syntax import parse, programs
from ..families.world import FileCheck
from .agent import Looking, WorkspaceAgent, shortened
from .dropped import Dropped
from .environment import COMMAND_S, REFERENCE, WorkspaceEnvironment
from .verifier import describe, graded, holds

MAX_TESTS, TRIES = 18, 2
_UNSTEADY = {"curl", "wget", "shuf", "date"}


class Test(BaseModel):
    name: str = Field(min_length=1, max_length=200)
    script: str = Field(min_length=1, max_length=20_000, description="Bash. It passes by exiting with 0.")
    new: bool = Field(description="True for new behaviour, and false for what must be preserved.")


class Tests(Looking):
    tests: list[Test] = Field([], max_length=MAX_TESTS)


class Solution(Looking):
    script: str = Field("", max_length=200_000, description="Bash that does the whole task.")


@dataclass(frozen=True)
class Round:
    instruction: str
    tests: tuple[Test, ...]
    solution: str = ""


async def solved_round(env: WorkspaceEnvironment, agent: WorkspaceAgent, instruction: str) -> Round:
    """Each try is on its own, since a hint from the tests would excuse an instruction that leaves too much out."""
    round = await with_tests(env, agent, (), instruction)
    for attempt in range(TRIES):
        round = replace(round, solution=await solve(env, agent, (), instruction, attempt))
        if not (failed := await failures(env, [round], round.tests)):
            return round
    raise Dropped("no solution passes its tests", ", ".join(failed))


async def with_tests(
    env: WorkspaceEnvironment, agent: WorkspaceAgent, earlier: Sequence[Round], instruction: str
) -> Round:
    problem = ""
    for attempt in range(TRIES):
        values = {"earlier": earlier, "instruction": instruction, "problem": problem, "attempt": attempt}
        tests = (await agent.explore("tests", env, _scripts(earlier), Tests, _well_formed, **values)).tests
        failed = await failures(env, earlier, tests)
        if broken := [test.name for test in tests if not test.new and test.name in failed]:
            problem = f'"{broken[0]}" is for preserved behaviour, but fails before any work: {failed[broken[0]]}'
        elif not failed:
            problem = "every test passes before any work"
        else:
            return Round(instruction, tuple(test.model_copy(update={"new": test.name in failed}) for test in tests))
    raise Dropped("its tests are unsound", problem)


async def solve(
    env: WorkspaceEnvironment, agent: WorkspaceAgent, earlier: Sequence[Round], instruction: str, attempt: int = 0
) -> str:
    values = {"earlier": earlier, "instruction": instruction, "attempt": attempt}
    return (await agent.explore("solve", env, _scripts(earlier), Solution, _has_script, **values)).script


async def failures(env: WorkspaceEnvironment, done: Sequence[Round], tests: Sequence[Test]) -> dict[str, str]:
    """The output of each test that fails after these rounds' solutions."""
    async with env.open(_scripts(done)) as session:
        results = [await session.run(_running(env, f"-c {quote(test.script)}")) for test in tests]
    return {t.name: shortened(r.output, 500) for t, r in zip(tests, results, strict=True) if r.exit_code != 0}


async def as_draft(env: WorkspaceEnvironment, name: str, rounds: Sequence[Round]) -> Draft:
    files, guards = dict[str, File](), []
    if env.reference:
        async with env.open() as session:
            states = await describe(session, [f"{REFERENCE}/{file.path}" for file in env.reference])
        unchanged = holds(("content", path, content) for path, (content, _) in states.items())
        guards.append(FileCheck("the reference is unchanged", unchanged, secondary=True))
    for index, round in enumerate(rounds):
        scripts = {f"tests/checks/{number}.sh": test for number, test in enumerate(round.tests, 1)}
        checks = [FileCheck(test.name, _running(env, f"/{path}"), not test.new) for path, test in scripts.items()]
        own = graded([*checks, *guards], round.solution)
        own |= {path: File(test.script.encode()) for path, test in scripts.items()}
        files |= {f"{step_folder(index)}/{path}" if len(rounds) > 1 else path: file for path, file in own.items()}
    draft = env.draft(name, rounds[0].instruction, files)
    return replace(draft, follow_ups=tuple(round.instruction for round in rounds[1:]))


def _running(env: WorkspaceEnvironment, arguments: str) -> str:
    return f"(cd {quote(env.workspace.root)} && timeout {COMMAND_S / 2:.0f} bash {arguments} </dev/null)"


def _scripts(rounds: Sequence[Round]) -> list[str]:
    return [round.solution for round in rounds]


def _well_formed(reply: Tests) -> None:
    if not any(test.new for test in reply.tests):
        raise ValueError("it needs at least one test of new behaviour")
    if len({test.name for test in reply.tests}) < len(reply.tests):
        raise ValueError("two tests have one name")
    for test in reply.tests:
        if parse(test.script).has_error or "\0" in test.script:
            raise ValueError(f'"{test.name}" is not valid bash')
        if _UNSTEADY.intersection(programs(test.script)) or "$RANDOM" in test.script:
            raise ValueError(f'"{test.name}" uses the network, the clock or randomness')


def _has_script(reply: Solution) -> None:
    if not reply.script.strip():
        raise ValueError("give commands to run, or the script")
