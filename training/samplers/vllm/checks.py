"""Refuses a server that would sample from something else than the trainer scores."""

from pathlib import Path

from transformers import PreTrainedTokenizerBase

from ....configs.errors import UserError
from ....configs.model import split_revision
from ....configs.schema import Recipe
from ...models.actor import load_config
from ...models.architecture import has_experts
from .replica import Replica, ServerRefused
from .server import absolute

_PROBE = "ls -la /tmp && echo 'Grüße, 世界' | wc -c  # 12345.67\n\tdone"


async def check_server(
    replica: Replica, recipe: Recipe, tokenizer: PreTrainedTokenizerBase, tokens: int, cuda: bool
) -> str:
    """Returns the name that the server gives its model."""
    model, sync, sleeps = recipe.model.name, recipe.weight_sync(cuda), recipe.vllm.share_gpus and cuda

    def require(holds: object, fault: str, fix: str) -> None:
        if not holds:
            raise UserError(f"vllm.urls: {replica.url} {fault}; start it with {fix}")

    try:
        card = (await replica.call("/v1/models"))["data"][0]
        info = await replica.call("/server_info?config_format=json")
        settings, served = info["vllm_config"], info["vllm_config"]["model_config"]
    except (ServerRefused, KeyError, TypeError) as error:
        if isinstance(error, ServerRefused) and error.status in (401, 403):
            raise UserError(f"vllm.api_key_env: {replica.url} refuses the key in that variable") from error
        raise UserError(
            f"vllm.urls: {replica.url} lacks vLLM's routes for training; start vLLM with VLLM_SERVER_DEV_MODE=1"
        ) from error
    same = _same_model(served["model"], split_revision(model)[0])
    require(same, f"serves {served['model']}, another model", absolute(model))
    text = _PROBE + "".join(tokenizer.all_special_tokens)
    theirs = await replica.call("/tokenize", {"model": card["id"], "prompt": text, "add_special_tokens": False})
    ours = tokenizer.encode(text, add_special_tokens=False)
    require(theirs["tokens"] == ours, "has another tokenizer", f"--tokenizer {absolute(model)}")
    require(card["max_model_len"] >= tokens, "has too short a context", f"--max-model-len {tokens}")
    processed = served["logprobs_mode"] == "processed_logprobs"
    require(processed, "gives log-probs from before the temperature", "--logprobs-mode processed_logprobs")
    require(served["generation_config"] == "vllm", "adds the model's sampling settings", "--generation-config vllm")
    require(served["enable_sleep_mode"] or not sleeps, "cannot leave its GPUs", "--enable-sleep-mode")
    if sync == "adapter":
        loads = settings["lora_config"] and info["vllm_env"].get("VLLM_ALLOW_RUNTIME_LORA_UPDATING")
        require(loads, "cannot load adapters", "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora")
    if sync == "nccl":
        fix = """--weight-transfer-config '{"backend": "nccl"}'"""
        require(settings["weight_transfer_config"], "cannot receive weights", fix)
        require(not replica.key, "has a key, which TRL's client for nccl cannot send", "no key, and unset ours")
    return card["id"]


def check_reloading(recipe: Recipe, cuda: bool) -> None:
    """vLLM's CPU kernels pack these weights when the server starts, and never again."""
    if cuda or not recipe.stages or recipe.weight_sync(cuda) != "checkpoint":
        return
    config = load_config(recipe.model.source).get_text_config()
    if has_experts(config):
        raise UserError("rollout.sampler: on a CPU, vLLM cannot reload a mixture of experts; set it to in-process")
    if getattr(config, "tie_word_embeddings", False) and not (recipe.model.lora or recipe.model.freeze_embeddings):
        raise UserError("model.freeze_embeddings: on a CPU, vLLM cannot reload a tied output head; set it to true")


def _same_model(theirs: str, ours: str) -> bool:
    """A hub's name may also be served from its cache, or from a folder named after it."""
    if Path(ours).is_dir():
        return Path(theirs).resolve() == Path(ours).resolve()
    return Path(theirs).name == Path(ours).name or f"models--{ours.replace('/', '--')}" in Path(theirs).parts
