"""Builds what runs a policy on tasks."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from ..configs.schema import Recipe
from ..envs.wrappers.stack import open_env
from .models.actor import load_config, load_model, load_tokenizer
from .models.hardware import Hardware
from .rollout.fitness import check_template
from .rollout.in_process import InProcessSampler
from .rollout.policy import TokenPolicy
from .rollout.sampler import Sampler
from .rollout.stream import Rollouts
from .rollout.template import ChatTemplate
from .rollout.vllm.sampler import open_vllm


def load_template(recipe: Recipe) -> ChatTemplate:
    check_template(template := ChatTemplate(load_tokenizer(recipe.model.name), recipe.rollout))
    return template


@contextmanager
def start_rollouts(
    recipe: Recipe, actor: str, template: ChatTemplate, hardware: Hardware, folder: Path
) -> Iterator[Rollouts[TokenPolicy]]:
    config, deterministic = recipe.rollout, recipe.run.deterministic
    tokens = config.max_context_tokens
    tokens = min(tokens, getattr(load_config(actor).get_text_config(), "max_position_embeddings", tokens))
    with ExitStack() as stack:
        sampler: Sampler
        if config.sampler == "vllm":
            sampler = stack.enter_context(open_vllm(recipe, actor, template.tokenizer, tokens, hardware, folder))
        else:
            model = load_model(actor, hardware.dtype).to(hardware.device)
            sampler = InProcessSampler(model, max(config.cache_tokens, tokens), deterministic and not recipe.overlaps)
        make_env = partial(open_env, config=recipe.sandboxes)
        yield stack.enter_context(
            closing(Rollouts(config, TokenPolicy(sampler, template, tokens), make_env, hardware.ranks))
        )
