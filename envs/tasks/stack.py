"""The file beside a task that holds its wrappers: NAME.wrappers.yaml for the folder NAME."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from ...configs.errors import UserError
from ...configs.messages import explain
from ...configs.section import Fraction, Names, Section, listed
from ...configs.text import parse_yaml, read_text
from ..storage import FORMAT_VERSION, write_text
from .task import Task, Wrapping

_ENDINGS = ("yaml", "yml", "json")


class _Entry(Section):
    name: str = Field(min_length=1)
    strength: Fraction = 0.5
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _a_name_will_do(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class _Stack(Section):
    format_version: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)
    wrappers: Annotated[tuple[_Entry, ...], BeforeValidator(listed)] = Field(default=(), max_length=32)
    solution: Names = ()


def with_stack(task: Task) -> Task:
    if not (path := next(filter(Path.exists, (_beside(task.path, ending) for ending in _ENDINGS)), None)):
        return task
    try:
        given = parse_yaml(read_text(path), str(path)) or {}
        stack = _Stack.model_validate({"wrappers": given} if isinstance(given, list) else given)
    except UserError as error:
        return replace(task, wrappers=(Wrapping(path.name, problem=str(error)),))
    except ValidationError as error:
        first = error.errors()[0]
        problem = explain(first, first["loc"], (_Entry if len(first["loc"]) > 1 else _Stack).model_fields)
        return replace(task, wrappers=(Wrapping(path.name, problem=f"{path}: {problem}"),))
    wrappers = tuple(Wrapping(entry.name, entry.strength, entry.options) for entry in stack.wrappers)
    return replace(task, wrappers=wrappers, witness=stack.solution)


def write_stack(task: Task, folder: Path) -> None:
    """Beside `folder`. With no wrappers there is no file."""
    if not task.wrappers:
        _beside(folder).unlink(missing_ok=True)
        return
    entries = [{"name": w.name, "strength": w.strength, "options": dict(w.options)} for w in task.wrappers]
    stack = {"format_version": FORMAT_VERSION, "wrappers": entries, "solution": list(task.witness)}
    write_text(_beside(folder), yaml.safe_dump(stack, sort_keys=False))


def _beside(folder: Path, ending: str = "yaml") -> Path:
    return folder.parent / f"{folder.name[:240]}.wrappers.{ending}"
