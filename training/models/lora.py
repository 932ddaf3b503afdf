"""LoRA adapters, through peft."""

import copy
from pathlib import Path
from weakref import WeakValueDictionary

import peft
import torch
from peft import inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file
from torch import nn
from transformers import PreTrainedModel

from ...configs.errors import UserError, suggest
from ...configs.scale import LoraConfig
from .architecture import text_backbone

ADAPTER_FILE = "adapter_model.safetensors"
_FROZEN: WeakValueDictionary[tuple[object, ...], nn.Parameter] = WeakValueDictionary()


def add_adapter(model: PreTrainedModel, config: LoraConfig, seed: int) -> None:
    """Freezes the model, and adds an adapter that as yet changes nothing."""
    backbone = set(text_backbone(model).modules())
    linear = [
        name
        for name, module in model.named_modules()
        if module in backbone and isinstance(module, nn.Linear) and module.out_features > 1
    ]
    kinds = {name.rpartition(".")[2] for name in linear}
    for unknown in set(config.targets) - kinds:
        raise UserError(f'model.lora.targets: the model has no linear layer "{unknown}"; {suggest(unknown, kinds)}')
    targets = [name for name in linear if not config.targets or name.rpartition(".")[2] in config.targets]
    model.requires_grad_(False)
    with torch.random.fork_rng(devices=[]):  # the same on every rank
        torch.default_generator.manual_seed(seed)
        inject_adapter_in_model(peft.LoraConfig(r=config.rank, lora_alpha=config.alpha, target_modules=targets), model)
    for parameter in adapter_parameters(model).values():
        parameter.data = parameter.data.float()
    model.eval()


def adapter_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """By their names in an adapter's file."""
    named = module.named_parameters(prefix="base_model.model")
    return {name.replace(".default.", "."): parameter for name, parameter in named if ".lora_" in name}


@torch.no_grad()
def load_adapter(module: nn.Module, folder: Path) -> None:
    stored = load_file(folder / ADAPTER_FILE)
    for name, parameter in adapter_parameters(module).items():
        parameter.copy_(stored[name])


def adapted_layers(module: nn.Module) -> dict[str, LoraLayer]:
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, LoraLayer)}


def share_frozen(model: PreTrainedModel, device: torch.device) -> None:
    """Gives a model that was just loaded the very weights of any earlier load that is still in use."""
    named = model.requires_grad_(False).named_parameters()
    kept = {own: _FROZEN.setdefault((model.name_or_path, name, own.dtype, device), own) for name, own in named}
    for module in model.modules():
        for name, own in list(module.named_parameters(recurse=False)):
            setattr(module, name, kept[own])


def copy_sharing_frozen(backbone: PreTrainedModel) -> PreTrainedModel:
    """A copy with an adapter of its own on the very same frozen weights."""
    frozen = {id(parameter): parameter for parameter in backbone.parameters() if not parameter.requires_grad}
    return copy.deepcopy(backbone, frozen)
