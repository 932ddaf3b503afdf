"""A dataset's row of messages, in the forms of OpenAI, ShareGPT and TRL."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from ....envs.logs.content import Text, Unusable, validated
from ....envs.logs.marks import refuse_failure
from ...rollout.messages import Message, Tool, ToolCall, split_reasoning

_CALL_ROLES = ("function_call", "tool_call")
_RESULT_ROLES = ("observation", "function", "function_response", "tool_response", "ipython", "environment")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_ROLES |= dict.fromkeys(_CALL_ROLES, "assistant") | dict.fromkeys(_RESULT_ROLES, "tool")
_LOSS_FLAGS = (
    "weight",
    "loss",
    "loss_mask",
    "step_loss_mask",
    "loss_weight",
    "loss_scale",
    "train",
    "training",
    "trainable",
    "masked",
)
_FLAG = TypeAdapter[bool | float](bool | float)


def _decoded(value: Any) -> Any:
    """Parquet and OpenAI hold some structures as JSON text."""
    return json.loads(value) if isinstance(value, str) else value


def _wrapped(functions: Any) -> Any:
    """ShareGPT gives tools and calls as bare functions, and one of them without a list."""
    functions = _decoded(functions or None)
    if not isinstance(functions := [functions] if isinstance(functions, dict) else functions, list):
        return functions
    return [{"type": "function", "function": f} if isinstance(f, dict) and "name" in f else f for f in functions]


def _trains(flag: str, value: Any) -> bool:
    """Raises ValueError for a value that says neither yes nor no."""
    if value is None or value == "":
        return True
    with suppress(ValueError):
        parts = value if isinstance(value, list) else [value.strip() if isinstance(value, str) else value]
        (said,) = {_FLAG.validate_python(part) > 0 for part in parts}
        return said != (flag == "masked")
    raise ValueError(f"{flag} must be true, false or one number for the whole message")


class _Function(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any], BeforeValidator(lambda given: _decoded(given or {}))] = Field(
        {}, validation_alias=AliasChoices("arguments", "parameters")
    )


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


class _Entry(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: Text = ""
    reasoning: Text = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning", "thinking"))
    tool_calls: Annotated[list[_ToolCall] | None, BeforeValidator(_wrapped)] = Field(
        None, validation_alias=AliasChoices("tool_calls", "function_call")
    )
    tool_call_id: str | None = None
    given_role: str
    trains: bool

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        entry = {key.lower(): value for key, value in entry.items() if value is not None}
        role, content = str(entry.get("role", entry.get("from"))).lower(), entry.get("content", entry.get("value"))
        role = "observation" if role == "tool" and "from" in entry else role
        if role in _CALL_ROLES and content:
            thought, calls = split_reasoning(content) if isinstance(content, str) else ("", content)
            tagged = re.findall(r"(?:\A|\n|(?<=</tool_call>))\s*<tool_call>(.*?)</tool_call>", str(calls), re.DOTALL)
            entry, content = {"reasoning": thought, **entry, "tool_calls": list(map(json.loads, tagged)) or calls}, ""
        elif role in _RESULT_ROLES and not isinstance(content, str | None):
            content = json.dumps(content, ensure_ascii=False)
        parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
        trains = all(_trains(flag, flagged.get(flag)) for flagged in (entry, *parts) for flag in _LOSS_FLAGS)
        return entry | {"role": _ROLES.get(role, role), "given_role": role, "content": content, "trains": trains}


class _Row(BaseModel):
    messages: Annotated[list[_Entry], BeforeValidator(_decoded)] = Field(
        validation_alias=AliasChoices("messages", "conversations")
    )
    tools: Annotated[list[dict[str, Any]] | None, BeforeValidator(_wrapped)] = None
    system: Text = ""


def read_messages(value: Any) -> tuple[list[Message], list[Tool], list[int]]:
    """The messages, the tools, and which messages to train on. Raises Unusable."""
    row = _read_row({"messages": value} if isinstance(value, list) else value)
    has_system = any(entry.role == "system" for entry in row.messages)
    messages = [Message("system", row.system)] if row.system and not has_system else []
    trains: dict[int, bool] = {}
    waiting: list[ToolCall] = []
    for index, entry in enumerate(row.messages):
        if entry.role == "assistant":
            inline, text = split_reasoning(entry.content)
            calls = enumerate(entry.tool_calls or ())
            made = [ToolCall(c.function.name, c.function.arguments, c.id or f"c{index:05}{n:03}") for n, c in calls]
            reply = Message("assistant", text, entry.reasoning + inline, tuple(made))
            if entry.given_role in _CALL_ROLES and len(messages) - 1 in trains:  # it goes on with the reply before it
                start = messages.pop()
                reply = replace(start, reasoning=start.reasoning + reply.reasoning, calls=start.calls + reply.calls)
            trains[len(messages)], waiting = entry.trains and trains.get(len(messages), True), list(reply.calls)
            messages.append(reply)
        elif entry.role != "tool":
            messages.append(Message(entry.role, entry.content))
        elif answered := [call for call in waiting if call.id == entry.tool_call_id] or waiting:
            waiting.remove(call := answered[0])
            messages.append(Message("tool", entry.content, answers=call))
        elif len(messages) - 1 in trains and entry.given_role != "tool":  # the reply has its action in its text
            messages.append(Message("user", entry.content))
        else:
            raise Unusable(f"messages.{index}: a tool's result answers no call")
    return messages, list(row.tools or ()), [index for index, wanted in trains.items() if wanted]


def _read_row(value: Any) -> _Row:
    given = 0
    if isinstance(value, dict) and {"prompt", "completion"} <= value.keys() and "messages" not in value:
        prompt, completion = (
            part if isinstance(part, list) else [{"role": role, "content": part}]
            for role, part in (("user", value["prompt"]), ("assistant", value["completion"]))
        )
        value, given = value | {"messages": prompt + completion}, len(prompt)
    if not isinstance(value, dict) or not {"messages", "conversations"} & value.keys():
        raise Unusable("expected ATIF, or an object with messages, with conversations, or with prompt and completion")
    refuse_failure(value)
    row = validated(_Row, value)
    for entry in row.messages[:given]:
        entry.trains = False
    replies = [entry for entry in row.messages if entry.role == "assistant"]
    for flag in (flag for flag in _LOSS_FLAGS if isinstance(value.get(flag), list) and value[flag]):
        try:
            for entry, said in zip(
                replies if len(value[flag]) == len(replies) else row.messages, value[flag], strict=True
            ):
                entry.trains &= _trains(flag, said)
        except ValueError as error:
            raise Unusable(f"{flag}: expected true, false or a number for each message, or for each reply") from error
    return row
