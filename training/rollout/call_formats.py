"""The syntaxes in which model families write tool calls.

transformers' parser is not used for these, since it passes over a broken call, and trims or misreads some values.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .call_arguments import ArgumentReader, Schemas, gemma_object, keywords, literal, tags

Function = Mapping[str, Any]  # a call's name and arguments
_NAME = r"(?P<name>[\w.:/-]+)"


@dataclass(frozen=True)
class CallFormat:
    """All but `arguments`, `stops` and `write` are regular expressions."""

    start: str
    """Where this matches, a call is meant, and anything but a whole one is an error."""
    head: str
    """From the start to the arguments. If it has no `name`, what follows is an object with the name and them."""
    arguments: ArgumentReader = literal
    tail: str = ""
    separator: str = "(?!)"
    """In place of `tail`, between calls that share a start."""
    stops: tuple[str, ...] = ()
    """Tokens with which the model hands over to its tools, where they differ from the end of a plain reply."""
    write: Callable[[Sequence[Function]], str] | None = None
    """For templates that leave it to the message's text."""

    def split(self, text: str, schemas: Mapping[str, Schemas]) -> Iterator[str | Function]:
        """The prose and the calls, in order. Raises ValueError at a call that is broken."""
        at = 0
        while start := re.compile(self.start).search(text, at):
            yield text[at : start.start()]
            head = re.compile(self.head).match(text, start.start())
            while head:
                name = head.groupdict().get("name")
                given, at = self.arguments(text, head.end(), schemas.get(name or "", {}))
                yield _function({"name": name, "arguments": given} if name else given)
                if tail := re.compile(self.tail).match(text, at):
                    at = tail.end()
                    break
                head = re.compile(self.separator).match(text, at)
            else:
                raise ValueError("a call is not whole")
        yield text[at:]


def _function(call: Any) -> Function:
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise ValueError("a call has no name")
    given = next((call[key] for key in ("arguments", "parameters", "args") if key in call), None) or {}
    if not isinstance(arguments := json.loads(given, strict=False) if isinstance(given, str) else given, dict):
        raise ValueError("a call's arguments are no object")
    return {"name": call["name"], "arguments": arguments}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write_hermes(calls: Sequence[Function]) -> str:
    return "".join(f"\n<tool_call>\n{as_json(call)}\n</tool_call>" for call in calls)


def _write_lfm(calls: Sequence[Function]) -> str:
    def spelled(call: Function) -> str:
        return f"{call['name']}({', '.join(f'{key}={as_json(value)}' for key, value in call['arguments'].items())})"

    return f"<|tool_call_start|>[{', '.join(map(spelled, calls))}]<|tool_call_end|>"


def _deepseek(text: str) -> str:
    """Its markers have full-width bars, and low blocks for spaces."""
    return text.replace("!", "\uff5c").replace("~", "\u2581")


def _write_deepseek(calls: Sequence[Function]) -> str:
    one = _deepseek("<!tool~call~begin!>function<!tool~sep!>{}\n```json\n{}\n```<!tool~call~end!>")
    spelled = "\n".join(one.format(call["name"], as_json(call["arguments"])) for call in calls)
    return _deepseek("<!tool~calls~begin!>{}<!tool~calls~end!>").format(spelled)


def _invoke(prefix: str, group: str) -> CallFormat:
    head = rf'\s*<{prefix}invoke name="{_NAME}">'
    opening = rf'<{prefix}parameter name="(?P<key>[^"]+)"(?: string="(?:(?P<is_text>true)|false)")?>'
    arguments = tags(opening, f"</{prefix}parameter>", closing := f"</{prefix}invoke>")
    start = f"<{prefix}{group}>"
    tail, separator = rf"\s*{closing}\s*</{prefix}{group}>", rf"\s*{closing}{head}"
    return CallFormat(f"{start}|<{prefix}invoke", start + head, arguments, tail, separator)


_HERMES = CallFormat(r"<tool_call>(?! \w|`|</)", r"<tool_call>\s*", tail=r"\s*(?:</tool_call>|\Z)", write=_write_hermes)
_QWEN_CODER = CallFormat(
    "<tool_call>|<function=",
    rf"(?:<tool_call>\s*)?<function={_NAME}>",
    tags(r"<parameter=(?P<key>[^>\n]+)>\n?", r"\n?</parameter>", "</function>"),
    r"\s*</function>(?:\s*</tool_call>)?",
)
_GLM = CallFormat(
    "<tool_call>",
    rf"<tool_call>\s*{_NAME}",
    tags(r"<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>", "</arg_value>", "</tool_call>"),
    r"\s*</tool_call>",
    stops=("<|observation|>",),
)
_GEMMA = CallFormat(
    r"<\|tool_call>", rf"<\|tool_call>call:{_NAME}", gemma_object, r"<tool_call\|>", stops=("<|tool_response>",)
)
_DEEPSEEK_HEAD = _deepseek(rf"\s*<!tool~call~begin!>(?:function<!tool~sep!>)?{_NAME}(?:<!tool~sep!>|\s*```json)\s*")
_DEEPSEEK_END = _deepseek(r"\s*(?:```)?<!tool~call~end!>")
_DEEPSEEK = CallFormat(
    _deepseek("<!tool~calls?~begin!>"),
    _deepseek("(?:<!tool~calls~begin!>)?") + _DEEPSEEK_HEAD,
    tail=_DEEPSEEK_END + _deepseek(r"(?:\s*<!tool~calls~end!>)?"),
    write=_write_deepseek,
)
_LFM = CallFormat(
    r"<\|tool_call_start\|>",
    rf"<\|tool_call_start\|>\s*\[\s*{_NAME}\(",
    keywords(),
    r"\s*\)\s*\]\s*<\|tool_call_end\|>",
    rf"\s*\)\s*,\s*{_NAME}\(",
    write=_write_lfm,
)
_OLMO = CallFormat(
    "<function_calls>",
    rf"<function_calls>\s*{_NAME}\(",
    keywords(),
    r"\s*\)\s*</function_calls>",
    rf"\s*\)\s*{_NAME}\(",
)
_MISTRAL = CallFormat(r"\[TOOL_CALLS\]", rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w+)?\[ARGS\]\s*")
_HARMONY = CallFormat(
    r"<\|channel\|>\w+ +to=|\bto=functions\.",
    rf"(?:<\|channel\|>\w+ +)?to=(?:functions\.)?{_NAME}[^{{]*",
    stops=("<|call|>",),
)
_INKLING = CallFormat(r"<\|content_invoke_tool_json\|>", r"<\|content_invoke_tool_json\|>\s*")
_LLAMA = CallFormat(
    r'(?:<\|python_tag\|>\s*)?\{\s*(?:"type":\s*"function",\s*)?"name":\s*"[^"]*",\s*"(?:parameters|arguments)"',
    r"(?:<\|python_tag\|>\s*)?",
    tail=";?",
    stops=("<|eom_id|>",),
)
FORMATS = (
    *(_HERMES, _QWEN_CODER, _GLM, _GEMMA, _DEEPSEEK, _OLMO, _MISTRAL, _HARMONY, _INKLING),
    *(_invoke(_deepseek("!DSML! ?"), r"\w*calls"), _invoke("atem:", "function_calls")),
    *(_LFM, replace(_LFM, arguments=keywords("'")), replace(_LFM, arguments=keywords('"'))),
    _LLAMA,  # last, since its bare JSON is also within others
)
IN_TEXT = {"<tool_call>": _HERMES, "List of tools: ": _LFM, _deepseek("<!tool~call~begin!>"): _DEEPSEEK}
"""For a template that does not write a message's calls: words of its source, and the format that they imply."""
