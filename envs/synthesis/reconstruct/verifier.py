"""The tests and the solution of a rebuilt task, as files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import quote

from ...tasks.write import File
from ..families.compose import VERIFIER_SCRIPT
from ..families.world import FileCheck
from .environment import SandboxSession

_DESCRIBE = (Path(__file__).parent / "describe.sh").read_text()


async def describe(session: SandboxSession, paths: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The content and the mode at each path."""
    script = "\n".join([_DESCRIBE, *(f'echo "$(content {quote(path)}) $(mode {quote(path)})"' for path in paths)])
    rows = re.findall(r"^([\w-]+) (\w+)$", (await session.run(f"bash <<< {quote(script)}")).output, re.MULTILINE)
    return dict(zip(paths, rows if len(rows) == len(paths) else [("unreadable", "absent")] * len(paths), strict=True))


def holds(facts: Iterable[tuple[str, str, str]]) -> str:
    """A shell condition. Each fact is a function of describe.sh, a path, and what it prints."""
    tests = [f'[ "$({function} {quote(path)})" = {quote(value)} ]' for function, path, value in facts]
    return "(. /tests/describe.sh && " + " &&\n  ".join(tests or ["true"]) + ")"


def graded(checks: Sequence[FileCheck], solution: str) -> dict[str, File]:
    """By path in the task's folder, or in a step's."""
    named = [replace(check, name=re.sub(r"[^\w ./-]", "", check.name, flags=re.ASCII)[:100]) for check in checks]
    named = [replace(check, name=f"{number}. {check.name}") for number, check in enumerate(named, 1)]
    return {
        "tests/test.sh": File(
            VERIFIER_SCRIPT.render(checks=sorted(named, key=lambda check: check.secondary)).encode(), 0o755
        ),
        "tests/describe.sh": File(_DESCRIBE.encode()),
        "solution/solve.sh": File(f"#!/bin/bash\n{solution}\n".encode(), 0o755),
    }
