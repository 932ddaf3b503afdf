"""OpenAI's Chat Completions."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace

from ..messages import Message, Tool
from .api import Answer, Json, call, event, result, said, text_of, tool


def messages(body: Json) -> Iterator[Message]:
    for entry in body["messages"]:
        if entry["role"] == "tool":
            yield result(entry["tool_call_id"], entry.get("content"))
            continue
        made = ((each["function"], each["id"]) for each in entry.get("tool_calls") or ())
        calls = tuple(call(function["name"], function.get("arguments"), id) for function, id in made)
        reasoning = text_of(entry.get("reasoning_content"))
        yield replace(said(entry["role"], entry.get("content")), reasoning=reasoning, calls=calls)


def tools(body: Json) -> Iterator[Tool]:
    for function in (each["function"] for each in body.get("tools") or ()):
        yield tool(function["name"], function.get("description"), function.get("parameters"))


def response(body: Json, answer: Answer) -> Json:
    reply = answer.reply
    message = reply.message.as_json(reply.text, [(each, json.dumps(each.arguments)) for each in reply.calls])
    message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    reason = "tool_calls" if reply.calls else "length" if reply.cut else "stop"
    return {
        "id": answer.id,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": reason, "logprobs": None}],
        "usage": {
            "prompt_tokens": answer.context_tokens,
            "completion_tokens": reply.tokens,
            "total_tokens": answer.context_tokens + reply.tokens,
        },
    }


def stream(body: Json, response: Json) -> Iterator[str]:
    chunk = {key: response[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    choice = response["choices"][0]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [each | {"index": index} for index, each in enumerate(delta["tool_calls"])]
    yield event(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    yield event(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if isinstance(options := body.get("stream_options"), dict) and options.get("include_usage"):
        yield event(chunk | {"choices": [], "usage": response["usage"]})
    yield "data: [DONE]\n\n"
