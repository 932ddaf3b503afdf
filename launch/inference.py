"""The settings with which a command plays a model that the user names."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from ..configs.loader import load_recipe
from ..configs.schema import Recipe
from ..envs.concurrency import run_all
from ..envs.llm.openai_api import OpenAIClient
from ..envs.sandbox.probe import require_sandbox
from ..training.models.revision import pin_model
from ..training.run.records import ModelStamp
from ..training.runner.checks import check_model, check_names


def inference_recipe(
    model: str, source: str | None, overrides: Sequence[str], out: Path | None = None
) -> tuple[Recipe, bool]:
    """And whether the model is served. A stage's model has the settings that it was trained with."""
    served = model.startswith(("http://", "https://"))
    model = os.path.expanduser(model)
    keys = ["stages=[]", *([f"endpoint.url={json.dumps(model)}"] * served)]
    if source:  # the recipe's revision and origin are those of its own model
        same = load_recipe(source, [*keys, *overrides], {"model": {"name": model}}).model.name == model
        keys += ["run.branch_from=null", *["model.revision=null"] * (not same)]
    keys.append(f"model.name={json.dumps(model)}")
    recipe = load_recipe(source, [*keys, *overrides], None if source else ModelStamp.of(model).settings)
    check_names(recipe)
    if not (served and recipe.endpoint):
        check_model(recipe)
        return pin_model(recipe, out), False
    require_sandbox(recipe.sandbox)
    name = json.dumps(run_all([OpenAIClient(recipe.endpoint).model()])[0])
    return load_recipe(source, [*keys, *overrides, f"endpoint.model={name}", f"model.name={name}"]), True
