"""Reads a model's native tool calls."""

from collections.abc import Sequence
from contextlib import suppress

import jinja2

from ...configs.errors import UserError
from .call_formats import Function
from .call_style import PROBE_CALL, PROBE_TOOL
from .messages import Message, Tool, ToolCall
from .template import ChatTemplate


class NoToolCalls(UserError):
    """The chat template cannot express them."""


class CallReader:
    """It uses the known format that the template writes, or else the description that the tokenizer brings."""

    def __init__(self, template: ChatTemplate, tools: Sequence[Tool]) -> None:
        self._tokenizer, self._format, self._tools = template.tokenizer, template.call_style.format, list(tools)
        functions = [tool["function"] for tool in tools]
        self._schemas = {f["name"]: (f.get("parameters") or {}).get("properties") or {} for f in functions}
        if not self._format and not self._reads_back(template):
            raise NoToolCalls(
                f"rollout.protocol: the chat template of {self._tokenizer.name_or_path} has no tool calls that "
                "termrise can read; choose bash or terminus-2"
            )

    def read(self, answer: str, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
        """The text beside the calls, and the calls. If one is malformed or cut off, all is text."""
        try:
            parts = list(self._format.split(answer, self._schemas)) if self._format else self._described(answer)
            functions = enumerate(part for part in parts if not isinstance(part, str))
            calls = tuple(ToolCall(f["name"], {**f["arguments"]}, f"c{turn:05}{index:03}") for index, f in functions)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return answer, ()
        text = "\n".join(part.strip() for part in parts if isinstance(part, str) and part.strip())
        return (text, calls) if calls else (answer, ())

    def _described(self, answer: str) -> list[str | Function]:
        parsed = self._tokenizer.parse_response(answer, prefix="", tools=self._tools)
        return [parsed.get("content") or "", *(call["function"] for call in parsed.get("tool_calls") or ())]

    def _reads_back(self, template: ChatTemplate) -> bool:
        with suppress(jinja2.TemplateError, TypeError):
            messages = [Message("user", "x"), Message("assistant", "", calls=(PROBE_CALL,))]
            calls = self.read(template.written(messages, [PROBE_TOOL]) or "", 0)[1]
            return [(call.name, call.arguments) for call in calls] == [(PROBE_CALL.name, PROBE_CALL.arguments)]
        return False
