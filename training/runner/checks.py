"""Checks all that a recipe names, without loading a model or importing torch."""

from pathlib import Path

from ...configs.errors import UserError, suggest
from ...configs.plugins import resolve
from ...configs.schema import Recipe
from ...configs.stages import EvolveStageConfig, RprConfig, RsrConfig, SftStageConfig
from ...envs.attempts.attempt import check_kind
from ...envs.logs.rows import Tally, check_source, read_rows
from ...envs.pool.sources import Sources, read_sources
from ...envs.runtime.images.store import store_folder
from ...envs.synthesis.rig.from_library import allowed_wrappers
from ...rewards.scorer import Scorer
from ..rollout.protocols.choice import make_protocol
from ..rollout.scaffolds import SCAFFOLDS
from ..run.branch import earlier_names
from ..stages.sft.chats import read_chat


def require_stages(recipe: Recipe) -> None:
    if not recipe.stages:
        raise UserError("stages: there are none; add one, such as `stages: [{kind: rsr}]`")


def check_names(recipe: Recipe) -> None:
    check_kind(recipe.sandbox)
    make_protocol(recipe.rollout)
    allowed_wrappers(recipe.rig)
    for index, stage in enumerate(recipe.stages):
        if isinstance(stage, RsrConfig):
            for name in stage.discovery.scaffolds:
                resolve(name, SCAFFOLDS, f"stages[{index}].discovery.scaffolds")
        elif isinstance(stage, RprConfig):
            Scorer(stage.reward, f"stages[{index}].reward").try_out()


def check_model(recipe: Recipe) -> None:
    name, revision = recipe.model.asked
    looks_like_path = name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).exists()
    if looks_like_path and not (Path(name) / "config.json").is_file():
        raise UserError(f"model.name: {name} is not a folder with a config.json; give one, or a Hugging Face name")
    if looks_like_path and revision:
        raise UserError(f"model.revision: {name} is a folder, which has none; remove it, or give a Hugging Face name")


def check_recipe(recipe: Recipe) -> Sources:
    """Returns the tasks, since reading them is part of the check."""
    check_names(recipe)
    check_model(recipe)
    earlier_names(recipe)
    sources = read_sources(recipe.tasks, store_folder(recipe.sandbox))
    if recipe.steer and "validation" not in sources.counts():
        raise UserError(
            "steer: it decides on validation tasks, and there are none; set tasks.validation_share, "
            "tasks.validation_path or tasks.builtin.validation"
        )
    families = sources.families
    evolves = recipe.pool.evolve_ahead or any(isinstance(stage, EvolveStageConfig) for stage in recipe.stages)
    builtin = sources.drafts.get("train") or any(task.composition for task in sources.tasks["train"])
    if evolves and not builtin and not recipe.author:
        raise UserError("author.url: only built-in tasks evolve without an author; set it to an endpoint")
    for index, stage in enumerate(recipe.stages):
        for family in set(stage.divisors) - families if isinstance(stage, RprConfig) else ():
            raise UserError(f'stages[{index}].divisors: the pool has no family "{family}"; {suggest(family, families)}')
        try:
            if isinstance(stage, SftStageConfig) and stage.data:
                _check_dataset(stage, recipe)
            for source in stage.discovery.imported if isinstance(stage, RsrConfig) else ():
                check_source(source, recipe.sandbox)
        except UserError as error:
            key = "data" if isinstance(stage, SftStageConfig) else "discovery.imported"
            raise UserError(f"stages[{index}].{key}: {error}") from error
    return sources


def _check_dataset(stage: SftStageConfig, recipe: Recipe) -> None:
    """Reads as far as the first row that can be used."""
    for source in stage.data:
        check_source(source, recipe.sandbox)
    protocol, tally = make_protocol(recipe.rollout), Tally()
    if next(tally.usable(read_rows(stage.data, recipe.sandbox), lambda row: read_chat(row, protocol)), None) is None:
        raise UserError(f"none of {len(tally.skipped)} rows can be used{tally.first()}")
