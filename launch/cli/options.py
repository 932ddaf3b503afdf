"""The options that commands share, and the settings that they give."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ...configs.loader import load_recipe
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ...envs.attempts.attempt import check_kind
from ...envs.runtime.images.store import store_folder
from ...envs.tasks.read import Broken
from ...envs.tasks.sources.addresses import masked
from ...envs.tasks.sources.read import read_together, select
from ...envs.tasks.task import Task

SOURCE = "A folder, a Parquet file, a git URL@REVISION#FOLDER, a Hub ORG/NAME@REVISION, or Harbor's NAME@VERSION."
Paths = Annotated[list[str], typer.Argument(help=SOURCE)]
Include = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only tasks that match it. Repeatable.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="No task that matches it. Repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Kind = Annotated[str | None, typer.Option("--sandbox", help="auto, bubblewrap, docker, harbor, or module:Name.")]
FromRecipe = Annotated[str | None, typer.Option("--recipe", help="Take the settings from this recipe.")]
Images = Annotated[
    list[str] | None,
    typer.Option("--image", metavar="BASE=LOCAL", help="A local image or archive for a base image. Repeatable."),
]
StoreFolder = Annotated[Path | None, typer.Option("--store", help="The folder of prepared images.")]
Keys = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A recipe key, such as sandbox.network.agent=host. Repeatable."),
]
AuthorUrl = Annotated[str | None, typer.Option("--author", metavar="URL", help="An OpenAI-compatible endpoint.")]


def find_tasks(
    paths: Sequence[str],
    config: SandboxConfig,
    include: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    split: str = "",
) -> tuple[list[Task], list[Broken]]:
    """`split` is the one that is taken from a Hub dataset with several."""
    tasks, broken = read_together(paths, store_folder(config), split=split)
    if not tasks and not broken:
        raise UserError(f"{', '.join(map(masked, paths))}: no task here; a Harbor task is a folder with a task.toml")
    return select(tasks, broken, include or (), exclude or (), "--")


def find_task(path: str, config: SandboxConfig, include: Sequence[str] | None, exclude: Sequence[str] | None) -> Task:
    """For a command that takes just one."""
    tasks, broken = find_tasks([path], config, include, exclude)
    if not tasks:
        raise UserError(broken[0].reason)
    if len(tasks) > 1:
        raise UserError(f"{masked(path)}: holds {len(tasks)} tasks; choose one, as in --include {tasks[0].name}")
    return tasks[0]


def overrides_of(kind: str | None, store: Path | None, keys: Sequence[str] | None, author: str | None) -> list[str]:
    given = {"sandbox.kind": kind, "sandbox.store": store and str(store), "author.url": author}
    return [*(keys or ()), *(f"{key}={json.dumps(value)}" for key, value in given.items() if value)]


def settings(
    kind: str | None,
    recipe: str | None,
    images: list[str] | None,
    store: Path | None,
    keys: list[str] | None,
    author: str | None = None,
) -> Recipe:
    """For a command that needs no model."""
    return with_images(
        load_recipe(recipe, overrides_of(kind, store, keys, author), {"model": {"name": "none"}}), images
    )


def with_images(recipe: Recipe, images: list[str] | None) -> Recipe:
    check_kind(recipe.sandbox)
    local = dict(recipe.sandbox.images)
    for pair in images or ():
        base, _, local[base] = pair.partition("=")
        if not base or not local[base]:
            raise UserError(f'--image: expected BASE=LOCAL, such as ubuntu:24.04=my-ubuntu, got "{pair}"')
    return recipe.model_copy(update={"sandbox": recipe.sandbox.model_copy(update={"images": local})})
