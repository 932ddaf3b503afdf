"""Builds what runs a policy on tasks."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from ...configs.schema import Recipe
from ...envs.runtime.bundles import install_harnesses
from ...envs.wrappers.stack import open_env
from ..models.actor import load_model, load_tokenizer, usable_context
from ..models.hardware import Hardware
from ..rollout.policy import TokenPolicy
from ..rollout.sampler import Sampler
from ..rollout.stream import Rollouts
from ..rollout.template import ChatTemplate
from ..rollout.template_checks import check_template
from .adapted import AdaptedSampler
from .in_process import InProcessSampler
from .vllm.sampler import open_vllm


def load_template(recipe: Recipe) -> ChatTemplate:
    check_template(template := ChatTemplate(load_tokenizer(recipe.model.source), recipe.rollout))
    return template


@contextmanager
def start_rollouts(
    recipe: Recipe, actor: str, template: ChatTemplate, hardware: Hardware, folder: Path
) -> Iterator[Rollouts[TokenPolicy]]:
    hardware.ranks.on_main_process(lambda: install_harnesses(recipe))
    if not hardware.ranks.is_main_process:
        install_harnesses(recipe)
    config, source = recipe.rollout, recipe.model.source_of(actor)
    tokens = usable_context(source, config.max_context_tokens)
    cache_tokens = max(config.cache_tokens, tokens)
    with ExitStack() as stack:
        sampler: Sampler
        if config.sampler == "vllm":
            sampler = stack.enter_context(open_vllm(recipe, actor, template.tokenizer, tokens, hardware, folder))
        elif recipe.model.lora:
            sampler = AdaptedSampler(actor, recipe.model, hardware, cache_tokens, recipe.lockstep)
        else:
            model = load_model(source, hardware.dtype).to(hardware.device)
            sampler = InProcessSampler(model, cache_tokens, recipe.lockstep, hardware.fp32_head)
        make_env = partial(open_env, config=recipe.sandboxes)
        yield stack.enter_context(
            closing(Rollouts(config, TokenPolicy(sampler, template, tokens), make_env, hardware.ranks))
        )
