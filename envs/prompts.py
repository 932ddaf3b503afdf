"""Fills in the template files that hold every prompt."""

import functools
from collections.abc import Callable
from pathlib import Path

import jinja2


def prompts_in(root: Path) -> Callable[..., str]:
    """A function of "folder/file", for `root`/folder/prompts/file.jinja, and of the template's values."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(root), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = functools.cache(environment.get_template)

    def fill(name: str, /, **values: object) -> str:
        return template(name.replace("/", "/prompts/") + ".jinja").render(values).strip()

    return fill


prompt = prompts_in(Path(__file__).parent)
