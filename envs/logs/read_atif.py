"""An ATIF document as a trajectory: ours, Terminus-2's, or another agent's."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from ..storage import FORMAT_VERSION
from ..terminal.replies import as_commands, read_json, read_xml, waiting_s
from ..trajectory import Handoff, Keys, Stop, Trajectory, Turn, Verdict
from .content import Text, Unusable, validated
from .write_atif import CLAIM_TOOL, KEYS_TOOL

UNGRADED = Verdict("error", reason="no verdict is recorded")
TERMINUS = re.compile(r"Task Description:\n(.*)\n\nCurrent terminal state:\n(.*)", re.DOTALL)
_SHELLS = (
    *("bash", "bash_command", "shell", "shell_command", "local_shell", "exec_command", "execute_bash"),
    *("execute_command", "run_command", "run_shell_command", "run_terminal_cmd", "terminal"),
)


@dataclass(frozen=True)
class Log:
    trajectory: Trajectory
    written: str
    """The instruction, with any white space that ended it."""
    screen: str | None
    """What the terminal showed at first, if the agent typed into one."""
    other_tools: tuple[str, ...]
    """Tools that are no shell. Their calls stand among the commands as comments."""
    copied: frozenset[int]
    """The turns that were copied from an earlier context."""
    retries: int = 0
    reply_tokens: int | None = None

    @property
    def may_have_passed(self) -> bool:
        return self.trajectory.verdict.success or self.trajectory.verdict == UNGRADED


class _Call(BaseModel):
    tool_call_id: str = ""
    function_name: str
    arguments: dict[str, Any]


class _Result(BaseModel):
    source_call_id: str | None = None
    content: Text = ""


class _Observation(BaseModel):
    results: list[_Result] = []


class _Step(BaseModel):
    source: Literal["system", "user", "agent"]
    message: Text
    reasoning_content: Text = ""
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    is_copied_context: bool | None = None
    extra: dict[str, Any] | None = None


class _Ours(BaseModel):
    format_version: int = Field(default=1, le=FORMAT_VERSION)
    task: str = ""
    family: str = ""
    instruction: str = ""
    scaffold: str = ""
    stop: Stop = "claimed"
    harness: str = ""
    verdict: Verdict = UNGRADED
    retries: int = 0
    wrappers: tuple[str, ...] = ()
    privileged: bool = False


class Extra(BaseModel):
    termrise: _Ours = _Ours()


class _Totals(BaseModel):
    total_completion_tokens: int | None = None


class _Document(BaseModel):
    steps: list[_Step]
    extra: Extra | None = None
    final_metrics: _Totals | None = None


def is_atif(value: Any) -> bool:
    return isinstance(value, dict) and str(value.get("schema_version")).startswith("ATIF-")


def read_atif(value: Any) -> Log:
    """Raises Unusable."""
    if not is_atif(value):
        raise Unusable("it is not ATIF, whose schema_version starts with ATIF-")
    document = validated(_Document, value)
    ours, steps = (document.extra or Extra()).termrise, document.steps
    start = next((index for index, step in enumerate(steps) if step.source == "agent"), len(steps))
    if not (asked := [step.message for step in steps[:start] if step.source == "user"]):
        raise Unusable("no user step comes before the agent's first")
    framed = TERMINUS.search(asked[-1])  # agents put context of their own in the messages before the last
    turns, copied = _turns(steps[start:], terminal=bool(framed))
    instruction = ours.instruction or (framed[1] if framed else asked[-1]).strip()
    system = "\n\n".join(step.message for step in steps[:start] if step.source == "system")
    opening = "" if asked[-1] == instruction else asked[-1]
    trajectory = Trajectory(
        ours.task, ours.family, instruction, ours.scaffold, turns, ours.stop, ours.verdict, system, opening
    )
    trajectory = replace(trajectory, wrappers=ours.wrappers, privileged=ours.privileged, harness=ours.harness)
    calls = [call for step in steps for call in step.tool_calls or ()]
    others = sorted({call.function_name for call in calls if _action(call) is None})
    screen = framed[2].removesuffix("\n") if framed else "" if any(turn.keys for turn in turns) else None
    tokens = (document.final_metrics or _Totals()).total_completion_tokens
    return Log(trajectory, framed[1] if framed else instruction, screen, tuple(others), copied, ours.retries, tokens)


def _turns(steps: list[_Step], terminal: bool) -> tuple[tuple[Turn, ...], frozenset[int]]:
    turns: list[Turn] = []
    copied, handoff = set(), None
    for step in steps:
        if step.source == "agent":
            copied |= {len(turns)} if step.is_copied_context else set()
            turns.append(replace(_turn(step, terminal), handoff=handoff))
            handoff = None
        elif handoff or (step.source == "system" and step.observation):  # how ATIF marks a change of context
            handoff = Handoff((), step.message)
        else:
            observation = f"{turns[-1].observation}\n\n{step.message}".lstrip()
            turns[-1] = replace(turns[-1], observation=observation, outputs=())
    return tuple(turns), frozenset(copied)


def _turn(step: _Step, terminal: bool) -> Turn:
    calls = step.tool_calls or []
    actions = [_action(call) for call in calls]
    keys, claim = tuple(action for action in actions if isinstance(action, Keys)), True in actions
    commands = tuple(
        f"# {call.function_name} {json.dumps(call.arguments)}" if action is None else action
        for call, action in zip(calls, actions, strict=True)
        if action is None or isinstance(action, str)
    )
    order = {call.tool_call_id: index for index, call in enumerate(calls)}
    results = sorted(
        step.observation.results if step.observation else (), key=lambda r: order.get(r.source_call_id or "", 0)
    )
    observation = "\n".join(outputs := tuple(result.content for result in results))
    failed = bool((step.extra or {}).get("failed")) or observation.startswith("Previous response had parsing errors")
    if terminal and not calls and not failed and not step.message.startswith(("Analysis: ", "Plan: ")):
        parsed = (read_xml if "<response>" in step.message else read_json)(step.message)  # recorded as it was written
        keys, claim, failed = parsed.keys, parsed.claim, bool(parsed.error)
    turn = Turn(step.message, as_commands(keys) + commands, observation, failed, step.reasoning_content, keys, claim)
    return replace(turn, outputs=outputs if len(outputs) == len(commands) > 1 else ())


def _action(call: _Call) -> Keys | str | Literal[True] | None:
    """Keystrokes, a command, a claim of completion, or none of these."""
    name, arguments = call.function_name.lower(), call.arguments
    if name == KEYS_TOOL and isinstance(arguments.get("keystrokes"), str):
        return Keys(arguments["keystrokes"], waiting_s(arguments.get("duration")))
    if name in (CLAIM_TOOL, "finish"):
        return True
    return shell_command(name, arguments)


def shell_command(tool: str, arguments: Mapping[str, Any]) -> str | None:
    command = arguments.get("command", arguments.get("cmd")) if tool.lower() in _SHELLS else None
    if isinstance(command, list):
        return str(command[2]) if command[1:-1] in (["-lc"], ["-c"]) else shlex.join(map(str, command))
    return command if isinstance(command, str) else None
