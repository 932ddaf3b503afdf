"""Builds what runs a policy on tasks."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from ..configs.schema import Recipe
from ..envs.env import TaskEnv
from .models.actor import load_actor
from .models.hardware import Hardware
from .rollout.in_process import InProcessSampler
from .rollout.policy import TokenPolicy
from .rollout.stream import Rollouts
from .rollout.template import ChatTemplate


@contextmanager
def start_rollouts(recipe: Recipe, actor: str, template: ChatTemplate, hardware: Hardware) -> Iterator[Rollouts]:
    config, deterministic = recipe.rollout, recipe.run.deterministic
    model = load_actor(actor, hardware)
    context_tokens = config.max_context_tokens
    context_tokens = min(
        context_tokens, getattr(model.config.get_text_config(), "max_position_embeddings", context_tokens)
    )
    sampler = InProcessSampler(model, hardware.dtype, max(config.cache_tokens, context_tokens), lockstep=deterministic)
    del model
    make_env = partial(TaskEnv, config=recipe.sandbox, fixed_dates=deterministic)
    with closing(Rollouts(config, TokenPolicy(sampler, template, context_tokens), make_env)) as rollouts:
        yield rollouts
