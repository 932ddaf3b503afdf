"""Makes a benchmark's tasks ready to be scored. None is left out: the gate only has its say beside the score."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ...envs.concurrency import run_all
from ...envs.gate.admission import TaskValidator
from ...envs.gate.gate import gate_all
from ...envs.progress import Progress
from ...envs.sandbox.choice import choose
from ...envs.tasks.read import Broken
from ...envs.tasks.task import Environment, Task


@dataclass(frozen=True)
class Benchmark:
    tasks: list[Task]
    """All of them. One that cannot be read has no steps."""
    unplayable: dict[str, str]
    """By name, why a task cannot be read, built or run."""
    doubts: dict[str, str]
    """By name, why the gate would keep a task out of training."""


def ready_benchmark(
    tasks: Sequence[Task], broken: Sequence[Broken], config: SandboxConfig, progress: Progress
) -> Benchmark:
    everything = {task.name: task.bare for task in tasks}
    with progress("prepare", len(tasks)) as advance:
        problems = dict(zip(everything, _prepare(everything.values(), config, advance), strict=True))
    playable = [task for task in everything.values() if not problems[task.name]]
    with progress("gate", len(playable)) as advance:
        doubts = {found.name: found.reason for found in gate_all(playable, config, advance) if not found.ok}
    for item in broken:
        names = (item.name, *(f"{item.name}~{number}" for number in range(2, len(everything) + 3)))
        name = next(name for name in names if name not in everything)
        everything[name], problems[name] = Task(name, Path(), "unreadable", Environment(), ()), item.reason
    return Benchmark(list(everything.values()), {name: why for name, why in problems.items() if why}, doubts)


def _prepare(tasks: Iterable[Task], config: SandboxConfig, on_done: Callable[[], None]) -> list[str]:
    """For each task, why it cannot run, or nothing."""

    async def one(task: Task) -> str:
        try:
            if not (problem := await validator.prepare(task)):
                for part in task.parts:
                    choose(part, config)
        except UserError as error:
            problem = str(error)
        on_done()
        return problem

    with closing(TaskValidator(config)) as validator:
        return run_all(map(one, tasks))
