"""A harness that has one exchange with a tool through each way of calling the official clients."""

import json
import os
from pathlib import Path

import anthropic
import openai

NUMBERS = {"type": "array", "items": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": {"numbers": NUMBERS, "exact": {"type": "boolean"}}}
ARGUMENTS = {"numbers": [1, 2], "exact": True}
gpt, claude = openai.OpenAI(_strict_response_validation=True), anthropic.Anthropic(_strict_response_validation=True)


def chat(streaming):
    def ask():
        request = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": function}]}
        if not streaming:
            return gpt.chat.completions.create(**request)
        with gpt.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    function, messages = {"name": "add", "parameters": SCHEMA}, [{"role": "user", "content": f"chat {streaming}"}]
    first = ask()
    (call,) = (reply := first.choices[0].message).tool_calls
    assert (reply.content, json.loads(call.function.arguments)) == ("I add.", ARGUMENTS)
    assert first.choices[0].finish_reason == "tool_calls"
    messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": "3"}]
    second = ask()
    assert second.usage.prompt_tokens > first.usage.total_tokens > first.usage.completion_tokens > 0
    return second.choices[0].message.content


def responses(streaming, stored=False):
    def ask(**request):
        request |= {"model": "m", "tools": [{"type": "function", "name": "add", "parameters": SCHEMA}]}
        if not streaming:
            return gpt.responses.create(**request)
        with gpt.responses.stream(**request) as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            assert text == stream.get_final_response().output_text
            return stream.get_final_response()

    first = ask(input=(items := [{"role": "user", "content": f"responses {streaming} {stored}"}]))
    assert (first.output_text, json.loads(first.output[-1].arguments)) == ("I add.", ARGUMENTS)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "3"}
    if stored:
        return ask(input=[result], previous_response_id=first.id).output_text
    return ask(input=[*items, *first.output, result]).output_text


def messages(streaming):
    def ask():
        tools = [{"name": "add", "input_schema": SCHEMA}]
        request = {"model": "m", "max_tokens": 1, "system": "Add.", "messages": history, "tools": tools}
        if not streaming:
            return claude.messages.create(**request)
        with claude.messages.stream(**request) as stream:
            return stream.get_final_message()

    history = [{"role": "user", "content": f"messages {streaming}"}]
    text, call = (first := ask()).content
    assert (text.text, call.input, first.stop_reason) == ("I add.", ARGUMENTS, "tool_use")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "3"}]}
    history += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    return ask().content[0].text


answers = [way(streaming) for way in (chat, responses, messages) for streaming in (False, True)]
assert {*answers, responses(False, stored=True)} == {"It is 3."}
assert [model.id for model in gpt.models.list()] == ["policy"]
assert not os.access(os.environ["TERMRISE_HARNESS"], os.W_OK)
Path("out.txt").write_text("done")
