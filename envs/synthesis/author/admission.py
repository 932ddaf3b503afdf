"""What a task that an author wrote must pass: the gate, a judge, plausible wrong solutions, and a solver."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from ....configs.errors import Outage
from ....configs.sandbox import SandboxConfig
from ...gate.gate import CHEAT_PASSES, gate
from ...prompts import prompt
from ...tasks.task import Task
from .agent import Author, Rejected
from .editor import TaskEditor
from .files import cut
from .running import Run, in_place_of_reference, portable, run_tests
from .solver import solve


class WrongSolution(BaseModel):
    flaw: str = Field(description="Which demand of the instruction it breaks.")
    script: str = Field(min_length=1, description="Bash that runs in place of the reference, and exits with 0.")


class Ruling(BaseModel):
    reason: str
    accept: bool
    wrong: list[WrongSolution] = Field(default=[], max_length=4, description="At least one, if you accept.")


@dataclass(frozen=True)
class Proof:
    """How a solver fared. `turns` are those of the attempt that passed, which was the last."""

    attempts: int
    turns: int


async def pass_gate(task: Task, config: SandboxConfig) -> int:
    """Returns the number of its checks. Raises Rejected."""
    if not task.has_reference:
        raise Rejected("it has no reference solution")
    if (admission := await gate(task, config)).ok:
        return admission.checks
    if admission.transient:
        raise Outage(admission.reason)
    run = await run_tests(task, [step.solution for step in task.steps], config)
    details = "" if run.verdict.success else f"\n{run}"
    if admission.reason.startswith(CHEAT_PASSES):
        details += f"\n{prompt('author/cheat')}"
    raise Rejected(f"the gate rejects it: {portable(admission.reason, task.path)}{details}")


async def prove_fair(task: Task, author: Author, plan: str = "", difference: str = "") -> Proof:
    """A child has the `plan` that it was written to, and its `difference` from its parent. Raises Rejected."""
    await _judge(task, author, plan, difference)
    for attempt in range(1, author.client.config.solver_attempts + 1):
        solved = await solve(task, author.reseeded("solve", attempt))
        if solved.verdict.success:
            return Proof(attempt, solved.turns)
    told = {"commands": cut("\n".join(solved.commands[-1]), 4000), "comment": cut(solved.comment, 1500)}
    raise Rejected(prompt("author/unsolved", run=Run(solved.verdict), **told))


async def _judge(task: Task, author: Author, plan: str, difference: str) -> None:
    passing: list[WrongSolution] = []

    async def try_wrong_solutions(ruling: Ruling) -> None:
        """One that crashes may not have done its harm, or may fail for that alone, and so shows nothing."""
        wrong = ruling.wrong if ruling.accept else []
        runs = [await run_tests(task, in_place_of_reference(task, each.script), author.sandbox) for each in wrong]
        passing.extend(each for each, run in zip(wrong, runs, strict=True) if run.verdict.success and not run.exit_code)
        if ruling.accept and not passing and not any(run.exit_code == 0 for run in runs):
            outputs = "".join(f"\n{cut(run.output, 500)}" for run in runs)
            raise Rejected(f"the judge gave no wrong solution that runs: one must exit with 0{outputs}")

    brief = prompt("author/judge", plan=plan, difference=difference)
    ruling = await author.reseeded("judge").work(brief, TaskEditor(task, author.sandbox), Ruling, try_wrong_solutions)
    if not ruling.accept:
        raise Rejected(f"it fails the rubric: {cut(ruling.reason, 3000)}")
    if passing:
        raise Rejected(
            f"a wrong solution passes the tests: {cut(passing[0].flaw, 500)}\n{cut(passing[0].script, 3000)}"
        )
