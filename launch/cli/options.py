"""The options that commands share, and the settings that they give."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ...configs.errors import UserError
from ...configs.loader import load_recipe
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ...envs.attempts.attempt import check_kind
from ...envs.tasks.sources.addresses import masked
from ...envs.tasks.task import Task
from ..inference import find_tasks

SOURCE = "A folder, a Parquet file, a git URL@REVISION#FOLDER, a Hub ORG/NAME@REVISION, or Harbor's NAME@VERSION."
Paths = Annotated[list[str], typer.Argument(help=SOURCE)]
Include = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only tasks that match it. Repeatable.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="No task that matches it. Repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Keys = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A recipe key, such as sandbox.network.agent=host. Repeatable."),
]
AuthorUrl = Annotated[str | None, typer.Option("--author", metavar="URL", help="An OpenAI-compatible endpoint.")]
Command = Callable[..., None]


@dataclass(frozen=True)
class Settings:
    """The options that say which recipe a `tasks` command works with. Each field is one option."""

    sandbox: Annotated[str | None, typer.Option(help="auto, bubblewrap, docker, harbor, or module:Name.")] = None
    recipe: Annotated[str | None, typer.Option(help="Take the settings from this recipe.")] = None
    images: Annotated[
        list[str] | None,
        typer.Option("--image", metavar="BASE=LOCAL", help="A local image or archive for a base image. Repeatable."),
    ] = None
    store: Annotated[Path | None, typer.Option(help="The folder of prepared images.")] = None
    keys: Keys = None

    def load(self, own: Mapping[str, object] | None = None) -> Recipe:
        """For a command that needs no model."""
        return self.with_images(load_recipe(self.recipe, self.overrides(own), {"model": {"name": "none"}}))

    def overrides(self, own: Mapping[str, object] | None = None) -> list[str]:
        """`own` are the recipe keys that the command's other options set. An option that is not given sets none."""
        given = {"sandbox.kind": self.sandbox, "sandbox.store": self.store and str(self.store), **(own or {})}
        flags = [f"{key}={json.dumps(value)}" for key, value in given.items() if value not in (None, "")]
        return [*(self.keys or ()), *flags]

    def with_images(self, recipe: Recipe) -> Recipe:
        check_kind(recipe.sandbox)
        local = dict(recipe.sandbox.images)
        for pair in self.images or ():
            base, _, local[base] = pair.partition("=")
            if not base or not local[base]:
                raise UserError(f'--image: expected BASE=LOCAL, such as ubuntu:24.04=my-ubuntu, got "{pair}"')
        return recipe.model_copy(update={"sandbox": recipe.sandbox.model_copy(update={"images": local})})


def with_settings(command: Command, omit: str = "") -> Command:
    """typer has no groups of options, so it is shown the fields of `Settings` in place of the parameter `settings`."""
    shared = {name: field for name, field in inspect.signature(Settings).parameters.items() if name != omit}

    @wraps(command)
    def run(**given: Any) -> None:
        settings = Settings(**{name: given.pop(name) for name in shared})
        command(settings=settings, **given)

    own = inspect.signature(command).parameters
    parameters = [each for name in own for each in (shared.values() if name == "settings" else [own[name]])]
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    run.__signature__ = signature  # type: ignore[attr-defined]
    return run


def find_task(path: str, config: SandboxConfig, include: Sequence[str] | None, exclude: Sequence[str] | None) -> Task:
    """For a command that takes just one."""
    tasks, broken = find_tasks([path], config, include, exclude, rejected=True)
    if not tasks:
        raise UserError(broken[0].reason)
    if len(tasks) > 1:
        raise UserError(f"{masked(path)}: holds {len(tasks)} tasks; choose one, as in --include {tasks[0].name}")
    return tasks[0]
