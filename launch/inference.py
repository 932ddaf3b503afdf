"""The settings and the tasks with which a command plays a model that the user names."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..configs.errors import UserError
from ..configs.loader import load_recipe
from ..configs.sandbox import SandboxConfig
from ..configs.schema import Recipe
from ..envs.concurrency import run_all
from ..envs.llm.openai_api import OpenAIClient
from ..envs.runtime.images.store import store_folder
from ..envs.sandbox.probe import require_sandbox
from ..envs.tasks.read import Broken
from ..envs.tasks.sources.addresses import masked
from ..envs.tasks.sources.read import read_together, select
from ..envs.tasks.task import Task
from ..training.models.revision import pin_model
from ..training.run.records import ModelStamp
from ..training.runner.checks import check_model, check_names


def inference_recipe(
    model: str, source: Recipe | str | None, overrides: Sequence[str], out: Path | None = None
) -> tuple[Recipe, bool]:
    """And whether the model is served. A stage's model has the settings that it was trained with."""

    def load(keys: Sequence[str], defaults: dict[str, Any] | None = None) -> Recipe:
        if isinstance(source, Recipe):
            return load_recipe(None, keys, source.model_dump(exclude={"stages"}))
        return load_recipe(source, keys, defaults)

    served = model.startswith(("http://", "https://"))
    model = os.path.expanduser(model)
    keys = ["stages=[]", *([f"endpoint.url={json.dumps(model)}"] * served)]
    if source:  # the recipe's revision and origin are those of its own model
        same = load([*keys, *overrides], {"model": {"name": model}}).model.name == model
        keys += ["run.branch_from=null", *["model.revision=null"] * (not same)]
    keys.append(f"model.name={json.dumps(model)}")
    recipe = load([*keys, *overrides], None if source else ModelStamp.of(model).settings)
    check_names(recipe)
    if not (served and recipe.endpoint):
        check_model(recipe)
        return pin_model(recipe, out), False
    require_sandbox(recipe.sandbox)
    name = json.dumps(run_all([OpenAIClient(recipe.endpoint).model()])[0])
    return load([*keys, *overrides, f"endpoint.model={name}", f"model.name={name}"]), True


def find_tasks(
    paths: Sequence[str],
    config: SandboxConfig,
    include: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    split: str = "",
    rejected: bool = False,
) -> tuple[list[Task], list[Broken]]:
    """`split` is the one that is taken from a Hub dataset with several."""
    tasks, broken = read_together(paths, store_folder(config), split=split, rejected=rejected)
    if not tasks and not broken:
        raise UserError(f"{', '.join(map(masked, paths))}: no task here; a Harbor task is a folder with a task.toml")
    return select(tasks, broken, include or (), exclude or (), "--")
