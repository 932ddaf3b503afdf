"""Which changes of recipe a run can be resumed with."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.sandbox import CHANGEABLE_KEYS
from ...configs.schema import Recipe
from ...envs.folders import differences, refuse_changes

_log = logging.getLogger(__name__)
# How the work is done, and what only later work will use.
_HARMLESS: Any = {
    "run": {"dir"},
    "model": {"device", "precision", "fp32_head", "allow_routing_mismatch", "micro_batch_tokens", "activations"},
    "rollout": {"concurrency", "cache_tokens", "sampler", "harbor_env"},
    "sandbox": CHANGEABLE_KEYS,
    **dict.fromkeys(("wandb", "endpoint", "author", "evolve", "rig", "parallel", "vllm", "cluster"), True),
    **dict.fromkeys(("checkpoints", "steer", "stages"), True),
}
_HARMLESS_WITHIN_RPR = {"steps", "max_logprob_gap"}


def review_changes(stored: Recipe, given: Recipe, finished: int, under_way: Path | None, run: Path) -> bool:
    """Refuses harmful changes and shows the others. False if the stage `under_way` must begin again.

    `finished` counts the base model's evaluation, before which anything may change.
    """
    before, now = (recipe.model_dump(mode="json", exclude=_HARMLESS) for recipe in (stored, given))
    if not finished:
        return before == now
    if stored.chooses_stages and not given.chooses_stages:
        raise UserError(f"steer: {run} has chosen its own stages; keep max_minutes or max_episodes, or branch from it")
    old, new = (recipe.model_dump(mode="json")["stages"] for recipe in (stored, given))
    done = 0 if stored.chooses_stages else finished - 1
    complaint = f"run.dir: {run} holds a run of another recipe"
    refuse_changes(before | _numbered(old[:done]), now | _numbered(new[:done]), complaint)
    goes_on = True
    if under_way:
        if stored.chooses_stages:
            kind = under_way.name.partition("-")[0]
            old, new = ([stage if stage["kind"] == kind else {} for stage in stages] for stages in (old, new))
        else:
            old, new = old[: done + 1], new[: done + 1]
        goes_on = _review_stage(old, new, under_way)
    dumps = (recipe.model_dump(mode="json", exclude={"run"}) for recipe in (stored, given))
    whole = (dump | _numbered(dump["stages"]) for dump in dumps)
    if listing := differences(*whole):
        _log.info("the recipe has changed, in ways that leave what is finished as it is:%s", listing)
    return goes_on


def _review_stage(old: Sequence[dict[str, Any]], new: Sequence[dict[str, Any]], folder: Path) -> bool:
    saved = [path.name for path in folder.glob("checkpoints/[!.]*")]
    # Before its first checkpoint RSR has only gathered, which its `sft` keys have no part in.
    harmless = set() if "trained" in saved else _HARMLESS_WITHIN_RPR if saved else {"sft", *_HARMLESS_WITHIN_RPR}
    listing = differences(*(_numbered([_without(stage, harmless) for stage in stages]) for stages in (old, new)))
    if listing and saved:
        raise UserError(
            f"stages: {folder.name} is half done; to start it again remove {folder}, or else undo:{listing}"
        )
    return not listing


def _without(stage: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in stage.items() if key not in keys}


def _numbered(stages: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {"stages": dict(enumerate(stages))}
