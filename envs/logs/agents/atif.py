"""ATIF, under the tool names of whichever agent it was converted from."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from ..content import Words, validated
from ..entries import Answered, Called, Entry, Said, Started
from ..spelled import with_spelled_calls


class _Call(BaseModel):
    tool_call_id: str | None = None
    function_name: str
    arguments: dict[str, Any]


class _Reference(BaseModel):
    trajectory_id: str | None = None


class _Metadata(BaseModel):
    tool_use_result: Any = None
    raw_tool_result: dict[str, Any] = {}
    is_error: bool | None = None


class _ResultExtra(BaseModel):
    tool_result_metadata: _Metadata | None = None


class _Result(BaseModel):
    source_call_id: str | None = None
    content: Words = ""
    subagent_trajectory_ref: list[_Reference] | None = None
    extra: _ResultExtra | None = None


class _Observation(BaseModel):
    results: list[_Result] = []


class _Step(BaseModel):
    source: Literal["system", "user", "agent"]
    message: Words = ""
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    is_copied_context: bool | None = None
    extra: dict[str, Any] | None = None


class _Agent(BaseModel):
    name: str = ""
    extra: dict[str, Any] | None = None


class _Document(BaseModel):
    trajectory_id: str | None = None
    agent: _Agent = _Agent()
    steps: list[_Step]
    subagent_trajectories: list["_Document"] | None = None


def read(value: Any) -> Iterator[Entry]:
    document = validated(_Document, value)
    if isinstance(folder := (document.agent.extra or {}).get("cwd"), str):
        yield Started(folder)
    # A reply of ours that has no call was not run, whatever it holds.
    yield from _entries(document) if document.agent.name == "termrise" else with_spelled_calls(_entries(document))


def _entries(document: _Document, nested: bool = False) -> Iterator[Entry]:
    subagents = {child.trajectory_id: child for child in document.subagent_trajectories or ()}
    handing_off = False
    for step in document.steps:
        results = step.observation.results if step.observation else []
        if step.source != "agent":
            if not nested and not handing_off:
                yield Said(step.source, step.message)
            handing_off = step.source == "system" and bool(results)
            continue
        handing_off = False
        if nested and step.is_copied_context:
            continue
        for reference in (reference for result in results for reference in result.subagent_trajectory_ref or ()):
            if child := subagents.pop(reference.trajectory_id, None):
                yield from _entries(child, nested=True)
        yield Said("agent", step.message)
        folder = str((step.extra or {}).get("cwd") or "")
        for call in step.tool_calls or ():
            yield Called(call.tool_call_id, call.function_name, call.arguments, folder)
        yield from (_answer(result, document.agent.name) for result in results)


def _answer(result: _Result, agent: str) -> Answered:
    if not (kept := result.extra and result.extra.tool_result_metadata):
        if agent == "claude-code":
            return Answered(result.source_call_id, result.content.partition("\n\n[metadata] ")[0], framing="claude")
        return Answered(result.source_call_id, result.content, framing="termrise" if agent == "termrise" else "unknown")
    raw = validated(_Result, {"content": kept.raw_tool_result.get("content", result.content)})
    failed = bool(kept.is_error or kept.raw_tool_result.get("is_error"))
    details = kept.tool_use_result if isinstance(kept.tool_use_result, dict) else {}
    return Answered(result.source_call_id, raw.content, int(failed), details=details, framing="claude")
