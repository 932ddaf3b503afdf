"""Rollouts of a model that is only played, not trained: a local one, or one behind an endpoint."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...configs.schema import Recipe
from ...envs.runtime.bundles import install_harnesses
from ...envs.wrappers.stack import open_env
from ..models.hardware import Hardware
from ..ranks import Ranks
from ..rollout.endpoint import EndpointPolicy
from ..rollout.stream import Rollouts


def check_inference(recipe: Recipe, hardware: Hardware | None) -> None:
    """Refuses a local model whose chat template will not do, before any work."""
    if hardware:
        from .local import load_template  # slow to import

        load_template(recipe)


@contextmanager
def start_inference(recipe: Recipe, hardware: Hardware | None, logs: Path | None) -> Iterator[Rollouts[Any]]:
    """Without `hardware`, the model is the recipe's endpoint."""
    if not hardware:
        assert recipe.endpoint
        install_harnesses(recipe)
        policy, make_env = EndpointPolicy(recipe.endpoint, recipe.rollout), partial(open_env, config=recipe.sandboxes)
        with closing(Rollouts(recipe.rollout, policy, make_env, Ranks())) as served:
            yield served
        return
    from .local import load_template, start_rollouts

    logs = logs or Path(tempfile.gettempdir(), f"termrise-eval-{uuid.uuid4().hex[:8]}")  # if a server needs it
    with start_rollouts(recipe, recipe.model.name, load_template(recipe), hardware, logs) as local:
        yield local
