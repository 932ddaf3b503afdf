"""Turns pydantic's findings into sentences for the person who wrote the file."""

import json
from collections.abc import Collection
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from .errors import suggest
from .redaction import masked
from .schema import Recipe
from .stage_kinds import STAGE_KINDS

_EXPECTED = {
    "float": "a number",
    "finite": "a finite number",
    "int": "a whole number",
    "bool": "true or false",
    "tuple": "a list",
    "dict": "keys with values",
    "model": "keys with values",
}


def locate(problem: ErrorDetails) -> tuple[str | int, ...]:
    """The key's path as the user wrote it, without the stage's kind that pydantic inserts."""
    path = problem["loc"]
    return path[:2] + path[3:] if path[:1] == ("stages",) else path


def spelled(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def explain(problem: ErrorDetails, path: tuple[str | int, ...], keys: Collection[str] = ()) -> str:
    """`keys` are those that may stand at `path`, for a file that is no recipe."""
    key, kind = spelled(path), problem["type"]
    got = json.dumps(masked(problem["input"], str(path[-1]) if path else ""), default=str, skipkeys=True)[:80]
    if kind == "union_tag_invalid":
        tag = str(problem["input"]["kind"])
        return f'{key}.kind: unknown stage "{tag}"; {suggest(tag, STAGE_KINDS)} (or give your own as module:Name)'
    if kind == "union_tag_not_found":
        return f"{key}.kind: missing; choose from: {', '.join(STAGE_KINDS)}"
    if path[-1:] == ("api_key_env",):  # what was given may be the key itself
        return f"{key}: expected the name of the variable that holds the key, such as OPENAI_API_KEY"
    if kind == "extra_forbidden":
        keys = keys or _keys_beside(problem["loc"])
        text = f"unknown key; {suggest(str(path[-1]), keys) if keys else 'remove it'}"
    elif kind == "missing":
        text = "missing; add it"
    elif kind == "value_error":
        text = problem["msg"].removeprefix("Value error, ")
    elif expected := _EXPECTED.get(kind.split("_")[0]):
        text = f"expected {expected}, got {got}"
    else:
        text = f"{problem['msg'].replace('Input should be', 'expected')}, got {got}"
    return f"{key}: {text}" if key else text


def _keys_beside(path: tuple[str | int, ...]) -> list[str]:
    section: Any = Recipe
    if path[0] == "stages":
        if path[2] not in STAGE_KINDS:
            return []
        section, path = STAGE_KINDS[str(path[2])], path[3:]
    for part in (part for part in path[:-1] if isinstance(part, str)):
        annotation = section.model_fields[part].annotation
        section = next(
            t for t in (annotation, *get_args(annotation)) if isinstance(t, type) and issubclass(t, BaseModel)
        )
    return [*section.model_fields, *(["extends"] if section is Recipe else [])]
