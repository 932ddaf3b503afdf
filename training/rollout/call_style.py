"""How a chat template takes tools and calls, found by trying it, and the messages put in that form."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jinja2

from ..prompts import prompt
from .call_formats import FORMATS, IN_TEXT, CallFormat, as_json
from .messages import Message, Tool, ToolCall

Entry = dict[str, Any]  # a message as a template takes it
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": "x"}}, "required": ["text"]}
PROBE_TOOL = {"type": "function", "function": {"name": "probe", "description": "a purpose", "parameters": _PARAMETERS}}
PROBE_CALL = ToolCall("probe", {"text": "echo \"a b\" 'c'\nprintf '\\n'"})
_QUESTION, _WORDS, _RESULT = "a question", "some words", "a result"


@dataclass(frozen=True)
class CallStyle:
    format: CallFormat | None = None
    in_text: bool = False
    """Whether the template leaves calls to the message's text."""
    as_strings: bool = False
    """Whether it wants arguments as JSON text."""
    one_at_a_time: bool = False
    without_words: bool = False
    """Whether it would put a reply's words after its results, and so end the turn that the model must go on with."""
    lists_tools: bool = True
    example: str = ""
    """A call as it writes one."""
    after_call: str = ""
    """What it writes between that and the result."""

    def adapt(self, entries: Sequence[Entry], tools: Sequence[Tool]) -> list[Entry]:
        entries = [self._entry(entry) for entry in (_singly(entries) if self.one_at_a_time else entries)]
        if tools and not self.lists_tools:
            functions = [as_json(tool["function"]) for tool in tools]
            listing = prompt("rollout/tool_list", functions=functions, example=self.example)
            system = entries.pop(0)["content"] if entries[0]["role"] == "system" else ""
            entries.insert(0, {"role": "system", "content": f"{system}\n\n{listing}".lstrip()})
        return entries

    def _entry(self, entry: Entry) -> Entry:
        if not (calls := entry.get("tool_calls")):
            return entry
        if self.in_text and self.format and self.format.write:
            written = self.format.write([call["function"] for call in calls])
            rest = {key: value for key, value in entry.items() if key != "tool_calls"}
            return rest | {"content": entry["content"] + (written if entry["content"] else written.lstrip())}
        if self.as_strings:
            calls = [
                c | {"function": c["function"] | {"arguments": as_json(c["function"]["arguments"])}} for c in calls
            ]
        return entry | {"tool_calls": calls} | ({"content": ""} if self.without_words else {})


def find_call_style(render: Callable[[Sequence[Entry], Sequence[Tool]], str], source: str) -> CallStyle:
    """It has no format if no known one reads back what the template writes."""

    def rendered(style: CallStyle, words: str = "", count: int = 1) -> str:
        calls = [replace(PROBE_CALL, id=f"call{index:05}") for index in range(count)]
        reply = Message("assistant", words).as_json(words, [(call, call.arguments) for call in calls])
        results = [Message("tool", _RESULT, answers=call).as_json(_RESULT, []) for call in calls]
        try:
            return render(style.adapt([{"role": "user", "content": _QUESTION}, reply, *results], ()), [PROBE_TOOL])
        except (jinja2.TemplateError, TypeError):
            return ""

    in_text = [CallStyle(known, in_text=True) for words, known in IN_TEXT.items() if words in source]
    for style in (CallStyle(), CallStyle(as_strings=True), *in_text):
        before, _, after = rendered(style).partition(_QUESTION)
        sample, answered, _ = after.partition(_RESULT)
        formats = (style.format,) if style.format else FORMATS
        if answered and (found := next((known for known in formats if _calls_in(sample, known) == 1), None)):
            start, *_, end = map(str, found.split(sample, {}))
            return replace(
                style,
                format=found,
                one_at_a_time=_calls_in(rendered(style, count=2).partition(_QUESTION)[2], found) != 2,
                without_words=_WORDS in rendered(style, _WORDS).partition(_RESULT)[2],
                lists_tools="a purpose" in before + after,
                example=sample[len(start) : len(sample) - len(end)],
                after_call=end,
            )
    return CallStyle()


def _calls_in(text: str, known: CallFormat) -> int:
    with suppress(ValueError):
        parts = list(known.split(text, {PROBE_CALL.name: {"text": {"type": "string"}}}))
        return parts.count({"name": PROBE_CALL.name, "arguments": PROBE_CALL.arguments})
    return 0


def _singly(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Each further call of a reply becomes a reply of its own, just before its result."""
    waiting: dict[str, Any] = {}
    for entry in entries:
        if call := waiting.pop(entry.get("tool_call_id", ""), None):
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
        if calls := entry.get("tool_calls"):
            waiting = {call["id"]: call for call in calls[1:]}
        yield entry | {"tool_calls": calls[:1]} if calls else entry
    yield from ({"role": "assistant", "content": "", "tool_calls": [call]} for call in waiting.values())
