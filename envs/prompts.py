"""Fills in the template files that hold every prompt."""

import functools
from collections.abc import Callable
from pathlib import Path

import jinja2


def prompts_in(root: Path) -> Callable[..., str]:
    """Returns a function that takes "package/name", for that package's prompts/name.jinja, and the values."""

    @functools.cache
    def template(name: str) -> jinja2.Template:
        package, _, file = name.partition("/")
        loader, undefined = jinja2.FileSystemLoader(next(root.rglob(f"{package}/prompts"))), jinja2.StrictUndefined
        environment = jinja2.Environment(loader=loader, undefined=undefined, trim_blocks=True, lstrip_blocks=True)
        return environment.get_template(f"{file}.jinja")

    return lambda name, /, **values: template(name).render(values).strip()


prompt = prompts_in(Path(__file__).parent)
