"""Reads a verdict from the files that a task's tests wrote."""

import json
import math
import re
from collections.abc import Mapping

from ..sandbox.contract import TestRun
from ..trajectory import Verdict

_INSTALLER_FAILED = re.compile(
    r"\b(?:uv|uvx|pip3?|pytest|python3?|npm|npx|node): (?:command )?not found|No module named '?pytest"
    r"|Could not resolve host|Temporary failure (?:resolving|in name resolution)|No matching distribution found"
    r"|E: Unable to locate package|error: Failed to (?:fetch|download)"
)
_TESTS_RAN = re.compile(r"\b\d+ (?:passed|failed|errors?)\b.* in [\d.]+s|^Ran \d+ tests? in ", re.MULTILINE)


def read_verdict(run: TestRun, reward_key: str, pass_threshold: float) -> Verdict:
    if run.timed_out:
        return Verdict("error", reason="the verifier ran out of time")
    try:
        reward = _reward(run.logs, reward_key)
    except ValueError as error:
        said = run.output.strip()[-300:]
        return Verdict("error", reason=f"{error}; the verifier's output ends: {said}" if said else str(error))
    counts = _counts(run.logs.get("ctrf.json", b""))
    passed, total, skipped = counts or (0, 0, 0)
    ran = bool(_TESTS_RAN.search(run.output))  # even if only to fail at importing the agent's work
    if counts and not total and not skipped and (reward >= pass_threshold or not ran):
        return Verdict("error", reason="the verifier's report holds no checks")
    if reward >= pass_threshold:
        return Verdict("pass", passed, total)
    if not total and not ran and (cause := _INSTALLER_FAILED.search(run.output)):
        return Verdict("error", reason=f"the verifier's set-up failed, so no test ran: {cause[0]}")
    return Verdict("fail", passed, total, f"the verifier gave {reward:g}")


def _reward(logs: Mapping[str, bytes], key: str) -> float:
    name = next((name for name in ("reward.json", "reward.txt") if name in logs), None)
    if name is None:
        raise ValueError("the verifier wrote no /logs/verifier/reward.txt or reward.json")
    try:
        text = logs[name].decode("utf-8-sig")
        rewards = json.loads(text) if name == "reward.json" else {"reward": text}
        reward = float(rewards[key])
    except KeyError:
        raise ValueError(f'{name} has no "{key}"; set sandbox.reward_key to one of {list(rewards)}') from None
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError(f"{name} does not hold a number") from None
    if not math.isfinite(reward):
        raise ValueError(f"{name} holds {reward}")
    return reward


def _counts(report: bytes) -> tuple[int, int, int] | None:
    """(passed, run, skipped) checks, or None if the CTRF report does not parse."""
    try:
        summary = json.loads(report)["results"]["summary"]
        passed, skipped = int(summary.get("passed", 0)), int(summary.get("skipped", 0))
        total = int(summary.get("tests", passed + skipped + int(summary.get("failed", 0)))) - skipped
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
    return (passed, total, skipped) if 0 <= passed <= total else None
