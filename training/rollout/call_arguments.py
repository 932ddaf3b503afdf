"""The ways in which models spell a tool call's arguments.

Each reader takes a text, where to start and the parameters' schemas. It gives the arguments and where they end, or
raises ValueError.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Schemas = Mapping[str, Any]
ArgumentReader = Callable[[str, int, Schemas], tuple[Any, int]]

_STRING = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_LITERAL_PART = re.compile(rf"{_STRING}|[\[\]{{}}()]|[\w.+-]+", re.DOTALL)
_KEYWORD = re.compile(r"\s*,?\s*([\w$.-]+)\s*=\s*")
_GEMMA_PART = re.compile(rf'<\|"\|>(?P<text>.*?)<\|"\|>|{_STRING}|(?P<key>[^\s:,{{}}\[\]<"]+)(?=\s*:)|None', re.DOTALL)
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}


def literal(text: str, at: int, _: Schemas | None = None) -> tuple[Any, int]:
    """JSON, or else a Python literal, which a model copies from a template that shows it its tools as one."""
    with suppress(ValueError):
        return json.JSONDecoder(strict=False).raw_decode(text, at)
    depth = 0
    for part in _LITERAL_PART.finditer(text, at):
        if not (depth := depth + (part[0] in "[{(") - (part[0] in "]})")):
            source = re.sub(_STRING, lambda s: s[0].replace("\n", r"\n"), text[at : part.end()], flags=re.DOTALL)
            # A backslash before a digit is meant for the command, as in sed's \1, and not as an octal escape.
            source = re.sub(r"\\.", lambda pair: "\\" * pair[0][1].isdigit() + pair[0], source)
            with suppress(SyntaxError, TypeError, MemoryError), warnings.catch_warnings(action="ignore"):
                return json.loads(json.dumps(ast.literal_eval(source))), part.end()
            break
    raise ValueError("no literal")


def tags(opening: str, closing: str, last: str) -> ArgumentReader:
    """Each value as plain text, after an `opening` that names its key. `last` follows them all."""
    another = re.sub(r"\(\?P<\w+>", "(?:", opening)
    # A value may hold its own closing tag, but one that holds another's opening was never closed.
    pattern = re.compile(rf"\s*{opening}(?P<value>(?:(?!{another}).)*?){closing}(?=\s*(?:{another}|{last}))", re.DOTALL)

    def read(text: str, at: int, schemas: Schemas) -> tuple[Any, int]:
        arguments = {}
        while found := pattern.match(text, at):
            key, value, at = found["key"].strip(), found["value"], found.end()
            arguments[key] = value if found.groupdict().get("is_text") else _typed(value, schemas.get(key))
        return arguments, at

    return read


def keywords(raw_quote: str = "") -> ArgumentReader:
    """As in a Python call. Some templates put text between `raw_quote`s with nothing in it escaped."""
    ending = r"(?=,\s*[\w$.-]+=|\)(?:,\s*[\w.:-]+\(|\]\s*<\|tool_call_end\|>))"
    raw = re.compile(rf"{raw_quote}(.*?){raw_quote}{ending}", re.DOTALL)

    def read(text: str, at: int, _: Schemas) -> tuple[Any, int]:
        arguments = {}
        while key := _KEYWORD.match(text, at):
            found = raw.match(text, key.end()) if raw_quote else None
            arguments[key[1]], at = (found[1], found.end()) if found else literal(text, key.end())
        return arguments, at

    return read


def gemma_object(text: str, at: int, _: Schemas) -> tuple[Any, int]:
    """JSON with bare keys, and with a token of its own for quotes."""

    def as_json(part: re.Match[str]) -> str:
        return json.dumps(part[part.lastgroup]) if part.lastgroup else "null" if part[0] == "None" else part[0]

    end = text.index("<tool_call|>", at)
    return json.loads(_GEMMA_PART.sub(as_json, text[at:end]), strict=False), end


def _typed(text: str, schema: Any) -> Any:
    """Only the schema tells the number 7 from the text 7."""
    kinds = _kinds(schema)
    with suppress(ValueError):
        value, end = literal(text.strip(), 0) if kinds != {"string"} else (text, 0)
        allowed = "string" not in kinds or _TYPES.get(type(value)) in kinds
        if allowed and end == len(text.strip()) and not isinstance(value, str):
            return value
    return text


def _kinds(schema: Any) -> set[str]:
    """The JSON types that a schema names."""
    if not isinstance(schema, Mapping):
        return set()
    named = schema.get("type") or [_TYPES.get(type(value), "string") for value in schema.get("enum") or ()]
    kinds = {kind.lower() for kind in ([named] if isinstance(named, str) else named)}
    kinds |= {"integer"} if "number" in kinds else set()
    return kinds.union(*map(_kinds, [*schema.get("anyOf", ()), *schema.get("oneOf", ())]))
