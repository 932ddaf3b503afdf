"""Checks all that a recipe names, without loading a model or importing torch."""

from pathlib import Path

from ..configs.errors import UserError, suggest
from ..configs.plugins import resolve
from ..configs.schema import Recipe
from ..configs.stages import RsrStage
from ..envs.env import SANDBOXES
from ..envs.pool.sources import Sources, read_sources
from ..rewards.functions import REWARDS
from .rollout.protocols import PROTOCOLS
from .rollout.scaffolds import SCAFFOLDS


def check_names(recipe: Recipe) -> None:
    resolve(recipe.sandbox.kind, SANDBOXES, "sandbox.kind")
    resolve(recipe.rollout.protocol, PROTOCOLS, "rollout.protocol")
    for index, stage in enumerate(recipe.stages):
        if isinstance(stage, RsrStage):
            for name in stage.discovery.scaffolds:
                resolve(name, SCAFFOLDS, f"stages[{index}].discovery.scaffolds")
        else:
            resolve(stage.reward, REWARDS, f"stages[{index}].reward")
    name = recipe.model.name
    looks_like_path = name.startswith(("/", ".")) or name.count("/") > 1 or Path(name).exists()
    if looks_like_path and not (Path(name) / "config.json").is_file():
        raise UserError(f"model.name: {name} is not a folder with a config.json; give one, or a Hugging Face name")


def check_recipe(recipe: Recipe) -> Sources:
    """Returns the tasks, since reading them is part of the check."""
    check_names(recipe)
    sources = read_sources(recipe.tasks)
    families = {task.family for task in sources.tasks["train"]}
    families |= {draft.metadata["family"] for draft in sources.drafts.get("train", ())}
    for index, stage in enumerate(recipe.stages):
        for family in () if isinstance(stage, RsrStage) else set(stage.divisors) - families:
            raise UserError(f'stages[{index}].divisors: the pool has no family "{family}"; {suggest(family, families)}')
    return sources
