"""Prints the reference of recipe keys from the schema: python scripts/recipe_keys.py > docs/reference/keys.md"""

import ast
import inspect
import itertools
import json
from typing import Annotated, Literal, get_args, get_origin

from termrise.configs.schema import Recipe
from termrise.configs.section import Section
from termrise.configs.stage_kinds import STAGE_KINDS

_OPENING = """# Recipe keys

This page lists every key of a recipe, the YAML file that describes a run. [Recipes](recipes.md) explains how to write
and override keys, and the [glossary](../glossary.md) defines terms such as RSR, RPR, lineage and rigging.

A dotted name stands for nested YAML, so `run.seed` is written as `run: {seed: 1}`. The keys under a `kind:` heading
belong in an entry of `stages`. Where a list is expected, you may give a single word. A default of `null` means that the
key is unset. The page is generated from the schema by `scripts/recipe_keys.py`."""


def page():
    sections = {name: inner for name, field in Recipe.model_fields.items() if (inner := _section(field.annotation))}
    about = _meanings(Recipe)
    parts = [_OPENING, _table(row for row in _rows(Recipe) if row[0].partition(".")[0] not in sections)]
    for name, section in sections.items():
        parts += [f"## `{name}`", about.get(name), _table(_rows(section, f"{name}."))]
    for kind, section in STAGE_KINDS.items():
        parts += [f"## `kind: {kind}`", _table(_rows(section))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _rows(section, prefix=""):
    about = _meanings(section)
    for name, field in section.model_fields.items():
        if inner := _section(field.annotation):
            named = get_origin(field.annotation) is dict
            yield from [(prefix + name, "`{}`" if named else "`null`", about[name])] if name in about else ()
            if (prefix, name) != ("discovery.", "harness"):  # its keys are listed under `rollout`
                yield from _rows(inner, f"{prefix}{name}.{'NAME.' * named}")
        elif name in about:
            default = field.get_default(call_default_factory=True)
            others = [
                f"`{choice}`"
                for choice in _choices(field.annotation)
                if choice != default and f"`{choice}`" not in about[name]
            ]
            shown = (
                "required" if field.is_required() else f"`{json.dumps(default).replace(chr(34), '') or chr(34) * 2}`"
            )
            yield prefix + name, shown, about[name] + f" Also: {', '.join(others)}." * bool(others)


def _table(rows):
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *("| `{}` | {} | {} |".format(*r) for r in rows)])


def _meanings(section):
    """Each key's docstring, which Python does not keep."""
    found = {}
    for owner in section.__mro__[: section.__mro__.index(Section)]:
        for key, text in itertools.pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
            if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[key.target.id] = " ".join(text.value.value.split())
    return found


def _section(annotation):
    return next(
        (t for t in (annotation, *get_args(annotation)) if type(t) is type(Section) and issubclass(t, Section)), None
    )


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    inner = () if get_origin(annotation) in (tuple, Annotated) else get_args(annotation)
    return [choice for part in inner for choice in _choices(part)]


if __name__ == "__main__":
    print(page(), end="")
