"""A trajectory as an ATIF document. What ATIF has no field for goes under `extra.termrise`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from ..storage import FORMAT_VERSION
from ..trajectory import Handoff, Trajectory, Turn

Json = dict[str, Any]
KEYS_TOOL, SHELL_TOOL, CLAIM_TOOL = "bash_command", "bash", "mark_task_complete"
_version = cache(version)


@dataclass(frozen=True)
class Usage:
    """Of one call of the policy."""

    context_tokens: int
    ids: list[int]
    logprobs: list[float]


def to_atif(trajectory: Trajectory, model: str, usage: Sequence[Usage] = (), retries: int = 0) -> Json:
    """`usage` is in the order of the calls, those of summaries included."""
    calls, summaries = iter(usage), list[Json]()
    steps: list[Json] = [{"source": "system", "message": trajectory.system}] if trajectory.system else []
    steps.append({"source": "user", "message": trajectory.opening or trajectory.instruction})
    for number, turn in enumerate(trajectory.turns, 1):
        if turn.handoff:
            name = f"summary-{len(summaries) + 1}"
            summaries.append(_summary(turn.handoff, model, calls) | {"trajectory_id": name})
            observation = {"results": [{"subagent_trajectory_ref": [{"trajectory_id": name}]}]}
            steps.append({"source": "system", "message": "The context was summarised.", "observation": observation})
            steps.append({"source": "user", "message": turn.handoff.message})
        steps.append(_reply(turn.reply, turn.reasoning, calls) | _actions(turn, number))
    ours = {name: getattr(trajectory, name) for name in ("task", "family", "instruction", "scaffold", "stop")}
    ours |= {"verdict": asdict(trajectory.verdict), "retries": retries}
    ours |= {"wrappers": list(trajectory.wrappers), "privileged": trajectory.privileged}
    ours |= {"harness": trajectory.harness} if trajectory.harness else {}
    document = _document(steps, model) | {"extra": {"termrise": {"format_version": FORMAT_VERSION, **ours}}}
    if usage:
        document["final_metrics"] = {
            "total_prompt_tokens": sum(call.context_tokens for call in usage),
            "total_completion_tokens": sum(len(call.ids) for call in usage),
        }
    return document | ({"subagent_trajectories": summaries} if summaries else {})


def _document(steps: Sequence[Json], model: str) -> Json:
    return {
        "schema_version": "ATIF-v1.8",
        "agent": {"name": "termrise", "version": _version("termrise"), "model_name": model},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
    }


def _summary(handoff: Handoff, model: str, calls: Iterator[Usage]) -> Json:
    steps: list[Json] = []
    for aside in handoff.asides:
        steps += [{"source": "user", "message": aside.prompt}, _reply(aside.reply, aside.reasoning, calls)]
    return _document(steps, model)


def _reply(text: str, reasoning: str, calls: Iterator[Usage]) -> Json:
    step: Json = {"source": "agent", "message": text} | ({"reasoning_content": reasoning} if reasoning else {})
    if call := next(calls, None):
        sampled = {"completion_token_ids": call.ids, "logprobs": call.logprobs}
        step["metrics"] = {"prompt_tokens": call.context_tokens, "completion_tokens": len(call.ids), **sampled}
    return step


def _actions(turn: Turn, number: int) -> Json:
    made: list[tuple[str, Json]] = [(KEYS_TOOL, {"keystrokes": k.text, "duration": k.wait_s}) for k in turn.keys]
    made = made or [(SHELL_TOOL, {"command": command}) for command in turn.commands]
    made += [(CLAIM_TOOL, {})] if turn.claim else []
    calls = [
        {"tool_call_id": f"call-{number}-{index}", "function_name": name, "arguments": arguments}
        for index, (name, arguments) in enumerate(made, 1)
    ]
    own = [{"source_call_id": c["tool_call_id"], "content": text} for c, text in zip(calls, turn.outputs, strict=False)]
    step: Json = {"observation": {"results": own or [{"content": turn.observation}]}}
    return step | ({"tool_calls": calls} if calls else {}) | ({"extra": {"failed": True}} if turn.failed else {})
