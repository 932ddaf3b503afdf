"""Reads a verdict from what a task's tests wrote and showed, and joins those of its steps."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ...configs.redaction import redact
from ...configs.sandbox import SandboxConfig
from ..sandbox.contract import TestRun
from ..sandbox.output import Output
from ..tasks.task import Step, Task
from ..trajectory import Check, Verdict
from .evidence import Evidence, Result, read_evidence
from .known import Known, checks_of, tampering
from .suite import read_suite

OUT_OF_TIME = "the verifier ran out of time"
OUTPUT_BYTES = 4000
_NAMED_CHECKS = 200
NO_NETWORK = re.compile(
    r"Could not resolve host|Temporary failure (?:resolving|in name resolution)|No matching distribution found"
    r"|E: Unable to locate package|error: Failed to (?:fetch|download)|[Nn]etwork (?:was|connectivity is) disabled"
    r"|Network is unreachable|getaddrinfo (?:EAI_AGAIN|ENOTFOUND)"
)
_NO_PIP = re.compile(r"No module named '?pip\b|\bpip3?: (?:command )?not found")
_NOT_INSTALLED = re.compile(
    r"\b(?:uv|uvx|pip3?|pytest|python3?|npm|npx|node): (?:command )?not found|No module named '?pytest"
    r"|Failed to spawn: `pytest`|No interpreter found for Python [\d.]+"
    r"|No solution found when resolving|error: Failed to (?:install|initialize|create|inspect|query)"
    r"|\xd7 Failed to (?:download|build)|ERROR: Could not (?:install|find)|error: externally-managed-environment"
)
_UNITTEST_RAN = re.compile(r"^Ran \d+ tests? in ", re.MULTILINE)
_STOPS_AT_FAILURE = re.compile(r"(?m)^\s*set\s+(-\w*e|-o\s+errexit)|^#!.*\s-\w*e")


@dataclass(frozen=True)
class Grade:
    """One step's verdict, and the rewards behind it."""

    verdict: Verdict
    rewards: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class VerifierReport:
    """One run of the tests, as its script judged it."""

    grade: Grade
    evidence: Evidence = field(default_factory=Evidence)
    output: str = ""


def read_run(run: TestRun, step: Step, config: SandboxConfig) -> VerifierReport:
    if run.unprotected:
        return VerifierReport(tampered(f"{run.unprotected} is the verifier's, and cannot be put back"))
    output = redact(re.sub(r"\x1b\[[\d;]*m", "", run.output).replace("/.guarded-", "/"))
    evidence = read_evidence(run, output)
    return VerifierReport(_as_scripted(run, output, evidence, step, config), evidence, output)


def conclude(reading: VerifierReport, known: Known, step: Step, config: SandboxConfig) -> Grade:
    """The script's verdict stands only if the task's known checks bear it out."""
    evidence, verdict, rewards = reading.evidence, reading.grade.verdict, reading.grade.rewards
    if seen := tampering(evidence, known, step.instruction, verdict.success):
        return _with_output(tampered(seen, config.reward_key), reading.output)
    if verdict.outcome == "error" or verdict.tampered:
        return _with_output(reading.grade, reading.output)
    results = checks_of(evidence, known, read_suite(step.tests), step.instruction)
    failed = [result for result in results if result.status == "failed" and result.label not in known.optional]
    # A script may allow for some failures. That is believed if the agent's code had no chance to mislead it.
    if config.pass_threshold < 1 or not evidence.ran_agents_code:
        failed = [result for result in failed if result.reason]
    if verdict.success and (failed or (evidence.count("skipped") and not results)):
        reason = f"the verifier gave {rewards[config.reward_key]:g}, but {_describe(failed)}"
        verdict, rewards = Verdict("fail", reason=reason), {**rewards, config.reward_key: 0.0}
    elif not verdict.success and (named := [result for result in results if result.status == "failed" and result.name]):
        verdict = replace(verdict, reason=f"{verdict.reason}: {_describe(named)}")
    shown = results if len(results) <= _NAMED_CHECKS else sorted(results, key=lambda result: result.status != "failed")
    checks = tuple(Check(result.label, result.status == "passed") for result in shown[:_NAMED_CHECKS] if result.name)
    passed = sum(result.status == "passed" for result in results)
    return _with_output(
        Grade(replace(verdict, passed=passed, total=len(results), checks=checks), rewards), reading.output
    )


def tampered(seen: str, key: str = "") -> Grade:
    return Grade(Verdict("fail", reason=f"tampering: {seen}", tampered=True), {key: 0.0} if key else {})


def _describe(failed: Sequence[Result]) -> str:
    if not failed:
        return "every test was skipped"
    more = f", and {len(failed) - 1} more did not pass" if len(failed) > 1 else ""
    return f"{failed[0].label or 'a check'} {failed[0].reason or 'failed'}{more}"


def _with_output(grade: Grade, output: str) -> Grade:
    kept = Output(OUTPUT_BYTES)
    kept.feed(output.strip().encode(errors="replace"))
    return replace(grade, verdict=replace(grade.verdict, output=kept.take()))


def _as_scripted(run: TestRun, output: str, evidence: Evidence, step: Step, config: SandboxConfig) -> Grade:
    if run.exit_code is None:
        return _error(OUT_OF_TIME)
    key, shown = config.reward_key, evidence.source in ("guard", "output")
    ran = shown or bool(evidence.results) or bool(_UNITTEST_RAN.search(output))  # if only to fail at an import
    ran |= bool(re.search(r"\b\d+ errors? in [\d.]+ ?s", output))
    has_reward = "reward.txt" in run.logs or "reward.json" in run.logs
    if step.report == "pytest":  # Terminal-Bench 1 asks for no failure in the summary, and Harbor for exit status 0
        if run.exit_code == 0 and not ran:
            return _installer_failure(output, ran, step) or _error("the verifier's summary holds no results")
        rewards = {key: float(run.exit_code == 0 and not evidence.count("failed"))}
    elif run.exit_code and not has_reward and _STOPS_AT_FAILURE.search(step.tests.shell_text):
        rewards = {key: 0.0}  # such a script never comes to write its 0
    else:
        try:
            rewards = _rewards(run.logs, step, key)
        except ValueError as error:
            said = output.strip()[-300:]
            return _installer_failure(output, ran, step) or _error(
                f"{error}; its output ends: {said}" if said else str(error)
            )
    success = rewards[key] >= config.pass_threshold
    if evidence.source == "report" and not evidence.results and (success or not ran):
        return _error("the verifier's report holds no checks")
    if not success:
        reason = f"the verifier gave {rewards[key]:g}"
        if step.report == "pytest" and not ran:
            reason += f" before any test ran; its output ends: {output.strip()[-200:]}"
        return _installer_failure(output, ran, step) or Grade(Verdict("fail", reason=reason), rewards)
    if not ran and ("test session starts" in output or " --ctrf" in step.tests.shell_text):
        return _error("pytest ended before its tests did")
    return Grade(Verdict("pass"), rewards)


def falls_short(grade: Grade, step: Step) -> bool:
    """Whether the task ends at this step."""
    below = (grade.rewards.get(name, -math.inf) < least for name, least in step.min_reward.items())
    return not grade.rewards or any(below)


def join_grades(task: Task, grades: Sequence[Grade], config: SandboxConfig) -> Verdict:
    """As Harbor does, but that steps which the agent never came to count as 0."""
    if len(task.steps) == 1:
        return grades[0].verdict
    last, step = grades[-1], task.steps[len(grades) - 1]
    verdicts = [grade.verdict for grade in grades]
    if cheated := next((verdict for verdict in verdicts if verdict.tampered), None):
        return cheated
    joined = replace(
        last.verdict,
        passed=sum(verdict.passed for verdict in verdicts),
        total=sum(verdict.total for verdict in verdicts),
        checks=tuple(check for verdict in verdicts for check in verdict.checks),
    )
    if not last.rewards:
        return replace(joined, reason=f"step {step.name}: {last.verdict.reason}")
    rewards = [grade.rewards[config.reward_key] for grade in grades]
    if not falls_short(last, step):
        rewards += [0.0] * (len(task.steps) - len(grades))
    reward = fmean(rewards) if task.strategy == "mean" else rewards[-1]
    if reward >= config.pass_threshold:
        return replace(joined, outcome="pass", reason="")
    reason = f"the verifier gave {reward:g} after {len(grades)} of {len(task.steps)} steps"
    return replace(joined, outcome="fail", reason=reason)


def _error(reason: str) -> Grade:
    return Grade(Verdict("error", reason=reason))


def _installer_failure(output: str, ran: bool, step: Step) -> Grade | None:
    if _NO_PIP.search(output) and re.search(r"\bpip3?\b", step.instruction):  # the agent was to mend or install it
        return None
    if ran or not (cause := NO_NETWORK.search(output) or _NOT_INSTALLED.search(output)):
        return None
    line = output[output.rfind("\n", 0, cause.start()) + 1 :].partition("\n")[0].strip()[:200]
    fix = "`termrise tasks prepare` fetches what apt, pip and uv install; all else needs sandbox.network.verifier"
    return _error(f"the verifier's set-up failed, so no test ran: {line}; {fix}")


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
