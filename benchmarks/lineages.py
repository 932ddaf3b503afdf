"""python -m benchmarks.lineages [LINEAGES...] takes lineages through 15 generations, with a kill and a resume.

It measures termrise's own work for each child: prompts, the cache of replies, copies, edits, differences, the search
for duplicates, and the records. Scripts replace the author's endpoint, and every run of a sandbox: the gate, the tests
and the solver's shell.
"""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import AsyncMock, patch

from termrise.configs.schema import Recipe
from termrise.envs.env import Observation
from termrise.envs.gate.gate import ValidationResult
from termrise.envs.llm.openai_api import Completion
from termrise.envs.progress import no_progress
from termrise.envs.synthesis.author.running import Run
from termrise.envs.synthesis.evolve.folder import Evolution
from termrise.envs.tasks.read import read_tasks
from termrise.envs.tasks.write import Draft, File, write_task
from termrise.envs.trajectory import Verdict

GENERATIONS, REQUESTS = 15, 5
PAIR = {"scenario": "a file", "skill": "copy it"}


def reply_to(question):
    """Each generation asks for one more file."""
    match question.split(maxsplit=1)[0]:
        case "Propose":
            return {"answer": {"before": [PAIR], "steps": [PAIR, PAIR], "plan": "Ask for one more file."}}
        case "Review":
            return {"reason": "It is harder.", "accept": True}
        case "Judge":
            return {"answer": {"reason": "It is fair.", "accept": True, "wrong": [{"flaw": "Idle.", "script": "true"}]}}
        case "Solve":
            return {"commands": ["true"], "answer": {"comment": "It is done."}}
    lineage, number = re.findall(r"Write (\w+) to file (\d+)", question)[-1]
    added = step(lineage, int(number) + 1)
    return {
        "edits": [{"path": p, "old": "# end", "content": f"{t}\n# end"} for p, t in added.items()],
        "answer": {"summary": "More."},
    }


def step(lineage, number):
    return {
        "instruction.md": f"Write {lineage} to file {number}.",
        "solution/solve.sh": f"echo {lineage} > {number}",
        "tests/test.sh": f"grep -qx {lineage} {number} || exit",
    }


class ScriptedEnv:
    def __init__(self, *_):
        pass

    async def step(self, _):
        return Observation("")

    async def verify(self):
        return Verdict("pass")

    async def reset(self):
        pass

    close = advance = reset


def evolve(folder, kill_after):
    """In a process of its own. It adds a byte to the file `paid` for each request that is answered."""
    paid = os.open(folder / "paid", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def chat(_, messages, **__):
        if os.fstat(paid).st_size == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        os.write(paid, b".")
        return Completion.model_validate(
            {"choices": [{"message": {"content": json.dumps(reply_to(messages[0]["content"]))}}]}
        )

    async def gate(task, *_):
        return ValidationResult(task.name, True, checks=1)

    async def run_tests(*_):  # of the parent's reference, or of a wrong solution
        return Run(Verdict("fail"))

    scripts = {"author.admission.gate": gate, "evolve.adopt.gate": gate, "author.solver.TaskEnv": ScriptedEnv}
    scripts |= {"author.admission.run_tests": run_tests, "evolve.validator.run_tests": run_tests}
    author, sandbox = (
        {"url": "http://127.0.0.1:1", "model": "scripted"},
        {"store": str(folder / "store"), "kind": "bubblewrap"},
    )
    recipe = Recipe(model={"name": "none"}, author=author, sandbox=sandbox, evolve={"directions": "length"})
    with ExitStack() as stack:
        for name, script in scripts.items():
            stack.enter_context(patch(f"termrise.envs.synthesis.{name}", script))
        stack.enter_context(patch("termrise.envs.llm.openai_api.OpenAIClient.chat", chat))
        stack.enter_context(
            patch("termrise.envs.llm.openai_api.OpenAIClient.model", AsyncMock(return_value="scripted"))
        )
        stack.enter_context(patch("termrise.envs.synthesis.evolve.authored.can_build", lambda _: False))
        started_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        lines = Evolution(recipe, folder / "out", ()).run(read_tasks([folder / "roots"])[0], GENERATIONS, no_progress)
    print(json.dumps({"children": sum(len(line.children) for line in lines), "started_mb": started_mb}))


def measure(lineages):
    with tempfile.TemporaryDirectory() as name:
        folder, due = Path(name), lineages * GENERATIONS
        for number in range(lineages):
            files = {path: File(f"{text}\n# end\n".encode()) for path, text in step(f"word{number}", 0).items()}
            files["environment/Dockerfile"] = File(b"FROM debian:bookworm\nWORKDIR /app\n")
            write_task(Draft(f"root-{number}", files["instruction.md"].content.decode(), {}, files), folder / "roots")
        cpu_s, peak_mb, statuses, started = 0.0, 0.0, [], time.monotonic()
        for kill_after in (due * REQUESTS // 2 + 3, -1):
            command = [sys.executable, "-m", "benchmarks.lineages", "--evolve", name, str(kill_after)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as process:
                output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
            cpu_s, peak_mb = cpu_s + usage.ru_utime + usage.ru_stime, max(peak_mb, usage.ru_maxrss / 1024)
            statuses.append(os.waitstatus_to_exitcode(status))
        result = json.loads(output)
        return {
            "lineages": lineages,
            "children": result["children"],
            "exit_statuses": statuses,
            "requests_paid_twice": (folder / "paid").stat().st_size - result["children"] * REQUESTS,
            "cpu_ms_per_child": round(1000 * cpu_s / due, 1),
            "wall_s": round(time.monotonic() - started),
            "peak_mb": round(peak_mb),
            "added_kb_per_child": round(1024 * (peak_mb - result["started_mb"]) / due, 1),
        }


if __name__ == "__main__":
    if sys.argv[1:2] == ["--evolve"]:
        evolve(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        for count in sys.argv[1:] or (50, 500):
            print(json.dumps(measure(int(count))), flush=True)
