"""The trials in a folder that `harbor run` wrote."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from ...configs.sandbox import SandboxConfig
from ..trajectory import Verdict
from .content import Unusable, validated


@dataclass(frozen=True)
class Trial:
    task: str
    verdict: Verdict
    timed_out: bool


class _Verified(BaseModel):
    rewards: dict[str, float] | None = None


class _Exception(BaseModel):
    exception_type: str


class _Step(BaseModel):
    exception_info: _Exception | None = None


class _Result(BaseModel):
    task_name: str
    verifier_result: _Verified | None = None
    exception_info: _Exception | None = None
    step_results: list[_Step] | None = None
    reward_valid: bool = True
    """False after a fault that was not the agent's, such as a rate limit."""


def is_job(folder: Path) -> bool:
    return any(is_trial(path.parent) for path in folder.glob("*/result.json"))


def is_trial(folder: Path) -> bool:
    return (folder / "trial.log").exists() or ((folder / "agent").is_dir() and any(folder.parent.glob("*/result.json")))


def read_trial(folder: Path, config: SandboxConfig) -> Trial:
    """Its rewards are judged as `config` says. Raises Unusable."""
    try:
        result = validated(_Result, json.loads((folder / "result.json").read_bytes()))
    except (OSError, ValueError, RecursionError, Unusable) as error:
        raise Unusable(f"{folder / 'result.json'}: {'unfinished' if isinstance(error, OSError) else error}") from error
    rewards = (result.verifier_result and result.verifier_result.rewards) or {}
    raised = result.exception_info.exception_type if result.exception_info else ""
    verdict = Verdict("error", reason=raised or "it has no reward")
    if rewards and not result.reward_valid:
        faults = (step.exception_info.exception_type for step in result.step_results or () if step.exception_info)
        cause = raised or next(faults, "no cause given")
        verdict = Verdict("error", reason=f"Harbor holds its reward invalid: {cause}")
    elif config.reward_key in rewards:
        verdict = Verdict("pass" if rewards[config.reward_key] >= config.pass_threshold else "fail")
    elif rewards:
        verdict = Verdict("error", reason=f"its rewards are {', '.join(rewards)}; set sandbox.reward_key to one")
    return Trial(result.task_name, verdict, raised == "AgentTimeoutError")
