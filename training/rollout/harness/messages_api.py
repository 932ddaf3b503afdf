"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from ..messages import Message, Tool
from .api import Answer, Json, call, event, result, said, text_of, tool

_SIGNATURE = "unsigned"


def messages(body: Json) -> Iterator[Message]:
    if body.get("system"):
        yield said("system", body["system"])
    for entry in body["messages"]:
        content = entry["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "tool_use":
                    yield Message("assistant", "", calls=(call(block["name"], block["input"], block["id"]),))
                case "tool_result":
                    yield result(block["tool_use_id"], block.get("content"))
                case "thinking" | "redacted_thinking":
                    yield Message("assistant", "", text_of(block.get("thinking")))
                case _:
                    yield said(entry["role"], [block])


def tools(body: Json) -> Iterator[Tool]:
    """A tool without a schema is one that only Anthropic's own servers or models know."""
    for each in body.get("tools") or ():
        if "input_schema" in each:
            yield tool(each["name"], each.get("description"), each["input_schema"])


def response(body: Json, answer: Answer) -> Json:
    reply, content = answer.reply, list[Json]()
    if reply.reasoning and body.get("thinking") not in (None, {"type": "disabled"}):
        content.append({"type": "thinking", "thinking": reply.reasoning, "signature": _SIGNATURE})
    if reply.text or not reply.calls:
        content.append({"type": "text", "text": reply.text})
    content += [{"type": "tool_use", "id": each.id, "name": each.name, "input": each.arguments} for each in reply.calls]
    return {
        "id": answer.id,
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "max_tokens" if reply.cut else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": answer.context_tokens, "output_tokens": reply.tokens},
    }


def stream(body: Json, response: Json) -> Iterator[str]:
    usage = response["usage"]
    begun = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield event({"type": "message_start", "message": response | begun})
    for index, block in enumerate(response["content"]):
        empty: Json
        if (kind := block["type"]) == "tool_use":
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            empty, delta = {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        yield event({"type": "content_block_start", "index": index, "content_block": block | empty})
        yield event({"type": "content_block_delta", "index": index, "delta": delta})
        yield event({"type": "content_block_stop", "index": index})
    ended = {key: response[key] for key in ("stop_reason", "stop_sequence")}
    yield event({"type": "message_delta", "delta": ended, "usage": usage})
    yield event({"type": "message_stop"})
