"""Fills in the template files that hold every prompt."""

from collections.abc import Callable
from pathlib import Path

import jinja2


def prompts_in(folder: Path) -> Callable[..., str]:
    """Returns a function that takes a template's name, without its .jinja, and the template's values."""
    loader, undefined = jinja2.FileSystemLoader(folder), jinja2.StrictUndefined
    environment = jinja2.Environment(
        loader=loader, undefined=undefined, trim_blocks=True, lstrip_blocks=True, auto_reload=False
    )
    return lambda name, /, **values: environment.get_template(f"{name}.jinja").render(values).strip()
