"""Fills in the template files that hold every prompt."""

import functools
from pathlib import Path

import jinja2

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_template = functools.cache(_ENVIRONMENT.get_template)


def prompt(name: str, /, **values: object) -> str:
    """`name` is "folder/file", for folder/prompts/file.jinja."""
    return _template(name.replace("/", "/prompts/") + ".jinja").render(values).strip()
