"""Runs a log's commands in the rebuilt sandbox, and compares what they print with what the log recorded."""

import re
import time
from collections import Counter
from dataclasses import dataclass

from ...sandbox.contract import CommandResult
from .environment import TASK_S, SandboxSession
from .replay.listings import LONG_ROW
from .replay.output import pieces
from .replay.workspace import LoggedCommand

_VARYING = re.compile(
    r"\b\d{4}-\d\d-\d\d\S{0,30}|\b\d\d:\d\d(?::\d\d)?\b|\b\d+\.\d+ ?m?s\b|\b0x[0-9a-f]+"
    r"|\b(?=[0-9]{0,40}[a-f])[0-9a-f]{7,40}\b"
    r"|^\S{0,20}sh: (?:eval: )?(?:line \d+: )?|^total \S+$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Fidelity:
    score: float
    """From 0 to 1: the mean over the steps that can be compared."""
    worst: str = ""
    broken: str = ""
    """A step that changed something in the log, and failed here."""


async def measure(steps: tuple[LoggedCommand, ...], session: SandboxSession) -> Fidelity:
    scores: list[tuple[float, str]] = []
    broken, deadline = "", time.monotonic() + TASK_S
    for step in steps:
        result = await session.run(step.command)
        said = f"step {step.number} ({step.command[:60]!r}) printed {result.output.strip()[-120:]!r}"
        if result.fatal or time.monotonic() > deadline:
            why = result.fatal or f"the commands take over {TASK_S:.0f} s"
            return Fidelity(0.0, said, f"step {step.number}: {why}")
        if step.acts and step.exit_code == 0 and result.exit_code != 0:
            broken = broken or f"{said}, and failed"
        if step.output is not None or step.exit_code is not None:
            scores.append((_similarity(step, result), said))
    if not scores:
        return Fidelity(0.0, "the log has no output to compare with")
    return Fidelity(sum(score for score, _ in scores) / len(scores), min(scores)[1], broken)


def _similarity(step: LoggedCommand, result: CommandResult) -> float:
    """The share of words in common, or 0 if only one of them failed. Times and hashes do not count."""
    if step.exit_code is not None and (step.exit_code == 0) != (result.exit_code == 0):
        return 0.0
    if step.output is None:
        return 1.0
    parts = pieces(step.output)
    recorded, now = _words("\n".join(parts)), _words(result.output)
    size = recorded.total() if len(parts) > 1 or step.unfinished else max(recorded.total(), now.total())
    return (recorded & now).total() / size if size else float(not now or result.exit_code == 0)


def _words(text: str) -> Counter[str]:
    rows = (entry[4] if (entry := LONG_ROW.fullmatch(row)) else row for row in text.split("\n"))
    return Counter(_VARYING.sub("", "\n".join(rows)).split())
