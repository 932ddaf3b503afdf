"""Reads a verdict from what a task's tests wrote, and joins those of its steps."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ...configs.sandbox import Sandbox as SandboxConfig
from ..sandbox.contract import TestRun
from ..tasks.task import Step, Task
from ..trajectory import Verdict

ALL_SKIPPED = "every test was skipped"
OUT_OF_TIME = "the verifier ran out of time"
NO_NETWORK = re.compile(
    r"Could not resolve host|Temporary failure (?:resolving|in name resolution)|No matching distribution found"
    r"|E: Unable to locate package|error: Failed to (?:fetch|download)|[Nn]etwork (?:was|connectivity is) disabled"
    r"|Network is unreachable|getaddrinfo (?:EAI_AGAIN|ENOTFOUND)"
)
_NOT_INSTALLED = re.compile(
    r"\b(?:uv|uvx|pip3?|pytest|python3?|npm|npx|node): (?:command )?not found|No module named '?pytest"
    r"|Failed to spawn: `pytest`|No interpreter found for Python [\d.]+"
    r"|No solution found when resolving|error: Failed to (?:install|initialize|create|inspect|query)"
    r"|\xd7 Failed to (?:download|build)|ERROR: Could not (?:install|find)|error: externally-managed-environment"
)
_TESTS_RAN = re.compile(r"\b\d+ (?:passed|failed|errors?)\b.* in [\d.]+ ?s|^Ran \d+ tests? in ", re.MULTILINE)
_ONLY_SKIPPED = re.compile(r"^[= ]*\d+ skipped(?:, \d+ warnings?)? in [\d.]+s", re.MULTILINE)
_RESULT = re.compile(r"^(PASSED|SKIPPED|XFAIL|FAILED|ERROR|XPASS) \S", re.MULTILINE)


@dataclass(frozen=True)
class Grade:
    """One step's verdict, and the rewards behind it."""

    verdict: Verdict
    rewards: Mapping[str, float] = field(default_factory=dict)


def read_grade(run: TestRun, step: Step, config: SandboxConfig) -> Grade:
    if run.unprotected:
        return Grade(Verdict("fail", reason=f"tampering: {run.unprotected} is the verifier's, and cannot be put back"))
    if run.exit_code is None:
        return _error(OUT_OF_TIME)
    output = re.sub(r"\x1b\[[\d;]*m", "", run.output)
    ran = bool(_TESTS_RAN.search(output))  # even if only to fail at importing the agent's work
    try:
        if step.report == "pytest":
            rewards, counts = _from_summary(output, run.exit_code, ran, config.reward_key)
        else:
            rewards, counts = _rewards(run.logs, step, config.reward_key), _counts(run.logs.get("ctrf.json", b""))
    except ValueError as error:
        said = output.strip()[-300:]
        return _installer_failure(output, ran) or _error(f"{error}; its output ends: {said}" if said else str(error))
    passed, total, skipped = counts or (0, 0, 0)
    success = rewards[config.reward_key] >= config.pass_threshold
    if counts and not total and not skipped and (success or not ran):
        return _error("the verifier's report holds no checks")
    if not success:
        reason = f"the verifier gave {rewards[config.reward_key]:g}"
        if step.report == "pytest" and not ran and not total:
            reason += f" before any test ran; its output ends: {output.strip()[-200:]}"
        failure = Grade(Verdict("fail", passed, total, reason), rewards)
        return _installer_failure(output, ran or bool(total)) or failure
    if (skipped and not total) or (not ran and _ONLY_SKIPPED.search(output)):
        return Grade(Verdict("pass", reason=ALL_SKIPPED), rewards)
    if not ran and not total and ("test session starts" in output or " --ctrf" in step.tests.shell_text):
        return _error("pytest ended before its tests did")
    return Grade(Verdict("pass", passed, total), rewards)


def falls_short(grade: Grade, step: Step) -> bool:
    """Whether the task ends at this step."""
    below = (grade.rewards.get(name, -math.inf) < least for name, least in step.min_reward.items())
    return not grade.rewards or any(below)


def join_grades(task: Task, grades: Sequence[Grade], config: SandboxConfig) -> Verdict:
    """As Harbor does, but that steps which the agent never came to count as 0."""
    if len(task.steps) == 1:
        return grades[0].verdict
    last, step = grades[-1], task.steps[len(grades) - 1]
    passed, total = sum(grade.verdict.passed for grade in grades), sum(grade.verdict.total for grade in grades)
    if not last.rewards:
        return Verdict(last.verdict.outcome, passed, total, f"step {step.name}: {last.verdict.reason}")
    rewards = [grade.rewards[config.reward_key] for grade in grades]
    if not falls_short(last, step):
        rewards += [0.0] * (len(task.steps) - len(grades))
    reward = fmean(rewards) if task.strategy == "mean" else rewards[-1]
    if reward >= config.pass_threshold:
        return Verdict("pass", passed, total)
    return Verdict(
        "fail", passed, total, f"the verifier gave {reward:g} after {len(grades)} of {len(task.steps)} steps"
    )


def _error(reason: str) -> Grade:
    return Grade(Verdict("error", reason=reason))


def _installer_failure(output: str, ran: bool) -> Grade | None:
    if ran or not (cause := NO_NETWORK.search(output) or _NOT_INSTALLED.search(output)):
        return None
    line = output[output.rfind("\n", 0, cause.start()) + 1 :].partition("\n")[0].strip()[:200]
    fix = "`termrise tasks prepare` fetches what apt, pip and uv install; all else needs sandbox.network.verifier"
    return _error(f"the verifier's set-up failed, so no test ran: {line}; {fix}")


def _from_summary(
    output: str, exit_code: int, ran: bool, key: str
) -> tuple[dict[str, float], tuple[int, int, int] | None]:
    """A pass needs what Terminal-Bench 1 asks, no failure in the summary, and what Harbor asks, exit status 0."""
    _, banner, summary = output.rpartition("short test summary info")
    results = _RESULT.findall(summary) if banner else []
    if not results and (banner or (exit_code == 0 and not ran)):
        raise ValueError("the verifier's summary holds no results")
    skipped = results.count("SKIPPED")
    passed, total = results.count("PASSED") + results.count("XFAIL"), len(results) - skipped
    return {key: float(exit_code == 0 and passed == total)}, (passed, total, skipped) if results else None


def _rewards(logs: Mapping[str, bytes], step: Step, key: str) -> dict[str, float]:
    names = [name for name in ("reward.json", "reward.txt") if name in logs]
    if len(names) == 2 and not any(b"reward.json" in file.read_bytes() for file in step.tests.files):
        names = names[bool(step.tests.files) :]  # the tests did not write it, so code that they ran did
    if not names:
        raise ValueError("the verifier wrote no /logs/verifier/reward.txt or reward.json")
    name = names[0]
    try:
        text = logs[name].decode("utf-8-sig")
        given = json.loads(text) if name == "reward.json" else {"reward": text}
        rewards = {other: value for other, value in given.items() if isinstance(value, int | float)}
        rewards[key] = float(given[key])
    except KeyError:
        raise ValueError(f'{name} has no "{key}"; set sandbox.reward_key to one of {list(given)}') from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError(f"{name} does not hold a number") from None
    if not math.isfinite(rewards[key]):
        raise ValueError(f"{name} holds {rewards[key]}")
    return rewards


def _counts(report: bytes) -> tuple[int, int, int] | None:
    """(passed, run, skipped) checks, or None if the CTRF report does not parse."""
    try:
        summary = json.loads(report)["results"]["summary"]
        passed, skipped = int(summary.get("passed", 0)), int(summary.get("skipped", 0))
        total = int(summary.get("tests", passed + skipped + int(summary.get("failed", 0)))) - skipped
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
    return (passed, total, skipped) if 0 <= passed <= total else None
