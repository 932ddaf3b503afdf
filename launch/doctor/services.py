"""Checks of what a run talks to: vLLM, W&B and endpoints. Only an address that the user gave is asked."""

import os
from contextlib import suppress
from typing import Any

import httpx

from ...configs.endpoints import EndpointConfig
from ...configs.errors import MachineError, suggest
from ...configs.scale import ParallelConfig
from ...configs.schema import Recipe, WandbConfig
from ...envs.concurrency import run_all
from ...training.run.wandb_logger import choose_mode, login_key, user_settings
from ...training.samplers.requirements import check_installed, check_sync, vllm_python
from .findings import BAD_INPUT, TIMEOUT_S, Finding, within
from .machine import imports


def vllm(recipe: Recipe, tokenizer: Any) -> Finding:
    """Without a `tokenizer`, the model has failed its own check, and a server is only asked whether it is there."""
    if recipe.rollout.sampler != "vllm":
        return Finding("not needed", "rollout.sampler is in-process")
    config = recipe.vllm
    check_installed(recipe.model_copy(update={"parallel": ParallelConfig()}))
    for url in config.urls:
        root = str(url).rstrip("/").removesuffix("/v1")
        _ask("GET", f"{root}/health", "start vLLM there, or mend vllm.urls", trust_env=False)
    if tokenizer is not None:
        _check_start(recipe, tokenizer)
    if config.urls:
        return Finding("ok", f"{len(config.urls)} servers answer{', and suit the run' * (tokenizer is not None)}")
    fix = "run `pip install -e '.[vllm]'`, or set vllm.python to a Python that has it"
    return imports(vllm_python(recipe), "vllm", fix)


def _check_start(recipe: Recipe, tokenizer: Any) -> None:
    """What a run refuses when it starts."""
    from ...training.models.actor import usable_context
    from ...training.models.hardware import count_gpus
    from ...training.samplers.vllm.checks import check_reloading, check_server
    from ...training.samplers.vllm.replica import Replica

    cuda = bool(count_gpus(recipe.model))
    check_sync(recipe, cuda)
    check_reloading(recipe, cuda)
    tokens = usable_context(recipe.model.source, recipe.rollout.max_context_tokens)
    brief = recipe.vllm.model_copy(update={"retries": 0, "request_timeout_s": 3 * TIMEOUT_S})
    run_all(check_server(Replica(str(url), brief), recipe, tokenizer, tokens, cuda) for url in brief.urls)


def wandb(config: WandbConfig) -> Finding:
    """It never fails, since W&B never stops a run."""
    try:
        return _wandb(config)
    except Exception as error:  # wandb raises several kinds for a bad setting
        return Finding("warning", f"a run would have no mirror: {error}", "mend your W&B settings")


def _wandb(config: WandbConfig) -> Finding:
    mode = choose_mode(config)
    if mode == "disabled":
        return Finding("not needed", "it is disabled")
    if mode == "offline":
        return Finding("ok", "offline; `wandb sync` uploads a run later, and after `wandb login` auto is online")
    url = (settings := user_settings()).base_url
    if not (key := login_key(settings)):
        return Finding("ok", f"online at {url}, by an identity token that was not tried")
    offline = "or set wandb.mode to offline"
    try:
        query = {"query": "query { viewer { entity } }"}
        response = _ask("POST", f"{url}/graphql", "", json=query, auth=("api", key))
    except MachineError as error:
        return Finding("warning", str(error).removesuffix("; "), f"check the network and WANDB_BASE_URL, {offline}")
    with suppress(ValueError, LookupError, TypeError):
        if response.json()["data"]["viewer"]:
            return Finding("ok", f"online at {url}, which takes the key")
    detail = f"{url} does not take the key (HTTP {response.status_code}), so a run would have no mirror"
    return Finding("warning", detail, f"run `wandb login --relogin`, {offline}")


def endpoint(config: EndpointConfig | None, needed: bool) -> Finding:
    if not config:
        return Finding("not needed", "the recipe names none")
    own, url = config.KEY, str(config.url).rstrip("/")
    if not needed:
        return Finding("not needed", f"no stage uses {url}")
    key = os.environ.get(config.api_key_env, "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    response = _ask("GET", f"{url}/models", f"start the server, or mend {own}.url", headers=headers)
    if response.status_code in (401, 403):
        return Finding("failed", f"{url} refuses the key", f"set ${config.api_key_env}, or {own}.api_key_env")
    try:
        names = [str(model["id"]) for model in response.json()["data"]]
    except (ValueError, LookupError, TypeError):
        detail = f"{url} answers with HTTP {response.status_code}, and lists no models"
        return Finding("warning" if config.model else "failed", detail, f"check {own}.url and {own}.model")
    if config.model in names or (not config.model and len(names) == 1):
        return Finding("ok", f"{url} serves {config.model or names[0]}")
    fix = f"set {own}.model; {suggest(config.model, names[:20])}"
    if config.model:  # a server may take names that it does not list
        return Finding("warning", f"{url} does not list {config.model}", fix)
    return Finding("failed", f"{url} serves {len(names)} models", fix, BAD_INPUT)


def _ask(method: str, url: str, fix: str, **options: Any) -> httpx.Response:
    """An error's own words are left out, since those of a bad header quote the key."""
    silent = f"{url} does not answer"
    try:
        return within(
            2 * TIMEOUT_S, lambda: httpx.request(method, url, timeout=TIMEOUT_S, **options), f"{silent} in time; {fix}"
        )
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise MachineError(f"{silent} ({type(error).__name__}); {fix}") from error
