"""Looks for copies of a task's solution, or of its hidden tests, where the agent can read them."""

import re
from pathlib import Path

from ...configs.sandbox import SandboxConfig
from ..attempts.attempt import open_attempt
from ..digests import digest_file
from ..sandbox.choice import choose, prepared
from ..tasks.task import Script, Task

_SOLUTIONS = ("solve.sh", "solution.sh")
_SEARCH_S = 600.0


async def find_leak(task: Task, config: SandboxConfig) -> str:
    """Tests are meant to be seen if the instruction speaks of tests. Data is left out, as tests often copy an input."""
    scripts = [script for step in task.steps for script in (step.tests, step.solution) if script]
    visible = any(re.search(r"\btests?\b|\btest_|pytest", step.instruction, re.IGNORECASE) for step in task.steps)
    files = (file for script in scripts for file in script.files if file.stat().st_size)
    secrets = {digest_file(file): file for file in files if file.name in _SOLUTIONS or (_is_test(file) and not visible)}
    sizes = {file.stat().st_size for file in secrets.values()}
    if not secrets or not (task.has_reference or task.environment.image or _may_ship(task, scripts, sizes)):
        return ""
    # The host's own programs are most of the search, and hold a task only if it is kept among them.
    on_host = choose(task, config).kind == "bubblewrap" and not prepared(task, config)
    skipped = "-path /usr -prune -o" if on_host and not task.path.is_relative_to("/usr") else ""
    of_size = " -o ".join(f"-size {size}c" for size in sizes)
    search = f"find / -xdev {skipped} -type f \\( {of_size} \\) -exec sha256sum {{}} + 2>/dev/null"
    async with open_attempt(task, config) as attempt:
        await attempt.begin(task.steps[0])
        listed = await attempt.play(Script((), search), task.steps[0], _SEARCH_S, 1 << 22)
    for found, _, path in (line.partition("  ") for line in listed.output.split("\n")):
        if found in secrets:
            return f"the agent can read {secrets[found].relative_to(task.path)}, as {path}"
    return ""


def _is_test(file: Path) -> bool:
    return file.name in ("test.sh", "run-tests.sh") or file.match("test_*.py")


def _may_ship(task: Task, scripts: list[Script], sizes: set[int]) -> bool:
    """Whether the build has the tests within its reach, or a file that could be a copy. Searching an image is slow."""
    dockerfile, own = task.environment.dockerfile, {file for script in scripts for file in script.files}
    if dockerfile and (
        b"def test" in dockerfile.path.read_bytes() or any(dockerfile.context in f.parents for f in own)
    ):
        return True
    return any(file not in own and file.is_file() and file.stat().st_size in sizes for file in task.path.rglob("*"))
