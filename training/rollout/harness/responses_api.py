"""OpenAI's Responses. The model sees every tool as a function: free-form tools and those of a namespace too."""

import json
import time
from collections.abc import Iterator

from ..messages import Message, Tool, ToolCall
from .api import Answer, Json, call, event, result, said, text_of, tool

_FREE_FORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def messages(body: Json) -> Iterator[Message]:
    if body.get("instructions"):
        yield said("system", body["instructions"])
    for item in items(body):
        match kind := item.get("type", "message"):
            case "message":
                yield said(item["role"], item["content"])
            case "reasoning":
                yield Message("assistant", "", text_of(item.get("content") or item.get("summary")))
            case "function_call" | "custom_tool_call":
                arguments = item["arguments"] if kind == "function_call" else {"input": item["input"]}
                made = call(_full_name(item.get("namespace"), item["name"]), arguments, item["call_id"])
                yield Message("assistant", "", calls=(made,))
            case "function_call_output" | "custom_tool_call_output":
                yield result(item["call_id"], item["output"])
            case _:
                yield said("user", item.get("content") or [item])


def items(body: Json) -> list[Json]:
    return [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else list(body["input"])


def tools(body: Json) -> Iterator[Tool]:
    for name, (_, each) in _by_name(body).items():
        yield tool(name, each.get("description"), _FREE_FORM if each["type"] == "custom" else each.get("parameters"))


def response(body: Json, answer: Answer) -> Json:
    reply, output = answer.reply, list[Json]()
    if reply.reasoning:
        output.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.reasoning}]})
    if reply.text or not reply.calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append({"type": "message", "role": "assistant", "status": "completed", "content": content})
    output += [_call_item(body, each) for each in reply.calls]
    cut = reply.cut and not reply.calls
    return {
        "id": answer.id,
        "object": "response",
        "created_at": int(time.time()),
        "model": body.get("model"),
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [item | {"id": f"item_{answer.id}_{index}"} for index, item in enumerate(output)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": answer.context_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.context_tokens + reply.tokens,
        },
    }


def stream(body: Json, response: Json) -> Iterator[str]:
    for number, (kind, data) in enumerate(_events(response)):
        yield event({"type": f"response.{kind}", "sequence_number": number, **data})


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        for part in item.get("content", ()):
            place |= {"content_index": 0}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        if "arguments" in item:
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _call_item(body: Json, made: ToolCall) -> Json:
    namespace, known = _by_name(body).get(made.name, (None, {"type": "function", "name": made.name}))
    item = {"call_id": made.id, "name": known["name"], "status": "completed"}
    item |= {"namespace": namespace} if namespace else {}
    if known["type"] == "custom":
        return item | {"type": "custom_tool_call", "input": str(made.arguments.get("input", ""))}
    return item | {"type": "function_call", "arguments": json.dumps(made.arguments)}


def _by_name(body: Json) -> dict[str, tuple[str | None, Json]]:
    """With each one's namespace. Tools that only OpenAI's servers can run, such as a web search, are left out."""
    found = {}
    for entry in body.get("tools") or ():
        namespace = entry["name"] if entry["type"] == "namespace" else None
        for each in entry["tools"] if namespace else [entry]:
            if each["type"] in ("function", "custom"):
                found[_full_name(namespace, each["name"])] = namespace, each
    return found


def _full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name
