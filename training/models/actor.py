"""The actor: loading it, scoring tokens with it, and saving it for plain transformers."""

import logging
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

from ...configs.errors import UserError
from ...configs.model import ModelConfig, split_revision
from ...envs.storage import write_record
from .activations import save_activations
from .architecture import enable_packing, freeze_bottom, has_experts, output_logits, text_backbone
from .hardware import Hardware
from .lora import add_adapter, load_adapter, share_frozen
from .packing import Pack
from .revision import unloadable
from .scoring import TokenScorer
from .weights import Weights
from .zero import loading_split

_log = logging.getLogger(__name__)
_PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")


def load_config(name: str) -> PreTrainedConfig:
    """Reads no weights, so it finds a wrong name quickly."""
    return _load(AutoConfig, name)


def usable_context(name: str, wanted_tokens: int) -> int:
    return min(wanted_tokens, getattr(load_config(name).get_text_config(), "max_position_embeddings", wanted_tokens))


def check_kernels(name: str, hardware: Hardware) -> None:
    if hardware.device.type != "cuda" or find_spec("fla"):
        return
    if "linear_attention" in (getattr(load_config(name).get_text_config(), "layer_types", None) or ()):
        _log.warning("%s trains very slowly, and in far more memory, without `pip install -e '.[hybrid]'`", name)


def check_routing(config: ModelConfig, hardware: Hardware) -> None:
    """For RPR. A token that the trainer routes otherwise than the sampler did gets the gradient of another policy."""
    if (
        hardware.dtype != torch.float32
        and not config.allow_routing_mismatch
        and has_experts(load_config(config.source))
    ):
        raise UserError(
            f"model.name: {config.name} is a mixture of experts, and termrise cannot replay the sampler's choice of "
            "experts in RPR. Set model.precision to fp32, or accept the risk with model.allow_routing_mismatch=true"
        )


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    load_config(name)
    return _load(AutoTokenizer, name)


def is_multimodal(config: PreTrainedConfig) -> bool:
    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_model(name: str, dtype: torch.dtype) -> PreTrainedModel:
    """A multimodal checkpoint is loaded whole, since a text-only copy has other names than vLLM expects."""
    auto = AutoModelForImageTextToText if is_multimodal(load_config(name)) else AutoModelForCausalLM
    # With Hub kernels, `train()` and `eval()` replace the forward methods that packing and tiling have set.
    model = _load(auto, name, dtype=dtype, use_kernels=False).eval()
    model.name_or_path = name  # with its revision, for what is loaded beside it later
    return model


def load_actor(name: str, hardware: Hardware, config: ModelConfig, seed: int = 0) -> PreTrainedModel:
    """`name` is `config.name`, or the folder of an actor that was trained from it. `seed` starts a new adapter."""
    if config.lora:
        model = load_adapted(name, hardware, config, seed)
    else:
        with loading_split(hardware):
            model = load_model(config.source_of(name), hardware.weight_dtype())
        _place(model, hardware, name).requires_grad_(False)
        text_backbone(model).requires_grad_(True)
        model.get_input_embeddings().requires_grad_(not config.freeze_embeddings)
        model.get_output_embeddings().requires_grad_(not config.freeze_embeddings)
    enable_packing(backbone := text_backbone(model), hardware.parallel.sequence_parallel)
    freeze_bottom(backbone, config.freeze_layers)
    return model


def load_adapted(name: str, hardware: Hardware, config: ModelConfig, seed: int = 0) -> PreTrainedModel:
    """The frozen base model with `name`'s adapter, or with a new one."""
    assert config.lora
    with loading_split(hardware):
        model = load_model(config.source, hardware.dtype)
    if hardware.parallel.strategy == "ddp" and not hardware.parallel.offload_idle:  # the others move their weights
        share_frozen(model, hardware.device)
    add_adapter(_place(model, hardware, name), config.lora, seed)
    if name != config.name:
        load_adapter(model, Path(name) / "adapter")
    return model


def load_teacher(name: str, hardware: Hardware) -> PreTrainedModel:
    """A frozen model that scores the policy's tokens."""
    with loading_split(hardware):
        model = load_model(name, hardware.dtype)
    enable_packing(text_backbone(_place(model, hardware, name)), hardware.parallel.sequence_parallel)
    return model.requires_grad_(False)


def check_teacher(name: str, policy: str, key: str) -> None:
    """Each of the policy's ids must mean the same token to the teacher."""
    try:
        theirs = load_tokenizer(name).get_vocab()
    except UserError as error:
        raise UserError(f"{key}: {str(error).removeprefix('model.name: ')}") from error
    if different := load_tokenizer(policy).get_vocab().items() - theirs.items():
        raise UserError(
            f"{key}: {name} has another tokenizer than the policy ({len(different):,} tokens differ); choose a teacher "
            "of the policy's family, or let this one play in RSR with discovery.teacher"
        )


def write_actor(weights: Weights, tokenizer: PreTrainedTokenizerBase, folder: Path, record: dict[str, Any]) -> None:
    """`record` is what `termrise eval` reads, such as the recipe keys under which it runs the model."""
    weights.save(folder)
    if hasattr(weights.model, "peft_config"):
        weights.save_adapter(folder / "adapter")
    if weights.ranks.is_main_process:
        tokenizer.save_pretrained(folder)
        origin, revision = split_revision(weights.model.name_or_path)
        for name in _PROCESSOR_FILES if is_multimodal(weights.model.config) else ():
            if found := cached_file(origin, name, revision=revision, _raise_exceptions_for_missing_entries=False):
                shutil.copyfile(found, folder / name)
        write_record(folder / "termrise.json", record)


class Actor(nn.Module):
    """Scores generated tokens at the temperature that they were sampled at."""

    def __init__(
        self, model: PreTrainedModel, hardware: Hardware, temperature: float = 1.0, activations: str = "keep"
    ) -> None:
        super().__init__()
        self.model, self._hardware = model, hardware
        self.scorer = TokenScorer(model, temperature, hardware)
        save_activations(text_backbone(model), activations, hardware.parallel.mlp_tiles)

    def forward(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """Log-probs and entropies, each [generated]."""
        with self._hardware.autocast():
            hidden = pack.hidden_before_generated(text_backbone(self.model))
        return self.scorer(hidden, pack.targets)


def _place(model: PreTrainedModel, hardware: Hardware, name: str) -> PreTrainedModel:
    if hardware.parallel.strategy != "zero3":
        _check_logits(model.to(hardware.device), name)
    return model


@torch.no_grad()
def _check_logits(model: PreTrainedModel, name: str) -> None:
    probe = torch.tensor([[1, 2]], device=model.device)
    ours = output_logits(model, text_backbone(model)(input_ids=probe, use_cache=False).last_hidden_state[0])
    if not torch.allclose(ours, model(input_ids=probe, use_cache=False).logits[0].float(), atol=1e-2, rtol=2e-2):
        raise UserError(f"model.name: {name} transforms its logits in a way that termrise does not support")


def _load(auto: Any, source: str, **options: Any) -> Any:
    """`source` is a folder, NAME or NAME@REVISION."""
    name, revision = split_revision(source)
    try:
        return auto.from_pretrained(name, revision=revision or "main", trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        raise unloadable(source, error) from error
