"""Reads a model's native tool calls, with transformers' parser and TRL's descriptions of the formats."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import jinja2

from ...configs.errors import UserError
from .messages import Message, Tool, ToolCall, split_reasoning
from .template import ChatTemplate


class CallReader:
    """Takes the first known format that reads back what the template writes."""

    def __init__(self, template: ChatTemplate, tools: Sequence[Tool]) -> None:
        self._tokenizer, self._tools = template.tokenizer, list(tools)
        function = tools[0]["function"]
        call = ToolCall(function["name"], dict.fromkeys(function["parameters"]["properties"], 'echo "a b"\nls'))
        user, reply = Message("user", "x"), Message("assistant", "", calls=(call,))
        with suppress(jinja2.TemplateError, TypeError):
            context = template.render([user, reply, Message("tool", "a result", answers=call)], tools)
            written = split_reasoning(template.written([user, reply], tools) or "")[1]
            for candidate in self._formats() if "a result" in context else ():
                self._format = candidate
                if [(found.name, found.arguments) for found in self.read(written, 0)[1]] == [
                    (call.name, call.arguments)
                ]:
                    return
        raise UserError(
            f"rollout.protocol: the chat template of {self._tokenizer.name_or_path} has no tool calls that termrise "
            "can read; choose bash or terminus-2"
        )

    def read(self, answer: str, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
        """The text beside the calls, and the calls. If one is malformed, all is text."""
        try:
            parsed = self._tokenizer.parse_response(answer, self._format, prefix="", tools=self._tools)
            functions = [call["function"] for call in parsed.get("tool_calls") or ()]
            calls = tuple(
                ToolCall(str(function["name"]), {**function.get("arguments", {})}, f"c{turn:05}{index:03}")
                for index, function in enumerate(functions)
            )
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return answer, ()
        return ((parsed.get("content") or "").strip(), calls) if calls else (answer, ())

    def _formats(self) -> Iterator[dict[str, Any]]:
        from trl import chat_template_utils as known  # slow to import

        tokenizer = copy.copy(self._tokenizer)
        with suppress(ValueError):
            if not getattr(tokenizer, "response_template", None):
                known.add_response_schema(tokenizer)
            yield tokenizer.response_template
        yield from (known.qwen3_template, known.qwen3_5_template, known.glm4moe_template, known.llama3_template)
