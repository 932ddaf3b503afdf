"""The settings with which a command plays a model that the user names."""

import asyncio
import json
from collections.abc import Sequence

from ...configs.loader import load_recipe
from ...configs.schema import Recipe
from ...envs.author.client import Client
from ...envs.sandbox.probe import require_sandbox
from ...training.plan import check_model, check_names
from ...training.store.run_dir import stamp_of


def player_recipe(model: str, source: str | None, overrides: Sequence[str]) -> tuple[Recipe, bool]:
    """And whether the model is served. A stage's model has the settings that it was trained with."""
    served = model.startswith(("http://", "https://"))
    keys = ["stages=[]", f"model.name={json.dumps(model)}", *([f"endpoint.url={json.dumps(model)}"] * served)]
    recipe = load_recipe(source, [*keys, *overrides], None if source else stamp_of(model)["settings"])
    check_names(recipe)
    if not (served and recipe.endpoint):
        check_model(recipe)
        return recipe, False
    require_sandbox(recipe.sandbox)
    name = json.dumps(asyncio.run(Client(recipe.endpoint).model()))
    return load_recipe(source, [*keys, *overrides, f"endpoint.model={name}", f"model.name={name}"]), True
