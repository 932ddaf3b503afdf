"""The critic: a backbone like the actor's, with a scalar head. Under LoRA it shares the actor's frozen weights."""

from pathlib import Path
from typing import Self

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel

from ...configs.errors import UserError
from ...configs.model import ModelConfig
from ...envs.storage import read_record, write_record
from .activations import choose_activations, save_activations
from .actor import load_model
from .architecture import enable_packing, freeze_bottom, text_backbone
from .hardware import Hardware
from .lora import copy_sharing_frozen, load_adapter
from .packing import Pack
from .weights import Weights
from .zero import loading_split, whole


class _Head(nn.Linear):
    def forward(self, hidden: Tensor) -> Tensor:
        """In fp32, whatever the weights are kept in: advantages are small differences of values."""
        return (hidden.float() * self.weight.float()).sum(-1) + self.bias.float()


class Critic(nn.Module):
    def __init__(self, backbone: PreTrainedModel, hardware: Hardware, config: ModelConfig) -> None:
        super().__init__()
        self.backbone, self._hardware, self._lora = backbone, hardware, bool(config.lora)
        self.head = _Head(backbone.config.hidden_size, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        if not config.lora:
            backbone.get_input_embeddings().requires_grad_(not config.freeze_embeddings)
        freeze_bottom(backbone, config.freeze_layers)
        enable_packing(backbone, hardware.parallel.sequence_parallel)
        save_activations(backbone, choose_activations(backbone, config), hardware.parallel.mlp_tiles)
        self.eval()
        if hardware.parallel.strategy != "zero3":
            self.to(hardware.device)

    @classmethod
    def start(cls, actor: PreTrainedModel, layers: int | None, hardware: Hardware, config: ModelConfig) -> Self:
        """From an actor as `load_actor` gave it. `layers` keeps only the first so many."""
        if config.lora:
            backbone = copy_sharing_frozen(text_backbone(actor))
        else:
            with loading_split(hardware):
                backbone = text_backbone(load_model(actor.name_or_path, hardware.weight_dtype()))
        if layers is not None:
            _shorten(backbone, layers)
        return cls(backbone, hardware, config)

    @classmethod
    def load(cls, folder: Path, actor: PreTrainedModel, hardware: Hardware, config: ModelConfig) -> Self:
        layers = read_record(folder / "termrise.json").get("layers")
        if config.lora:
            critic = cls.start(actor, layers, hardware, config)
            load_adapter(critic.backbone, folder)
        else:
            with loading_split(hardware):
                backbone = AutoModel.from_pretrained(folder, dtype=hardware.weight_dtype(), use_kernels=False)
            critic = cls(backbone, hardware, config)
        critic.head.load_state_dict(load_file(folder / "head.safetensors"))
        return critic

    def write(self, folder: Path) -> None:
        weights = Weights(self.backbone, self._hardware.ranks)
        (weights.save_adapter if self._lora else weights.save)(folder)
        head = {name: whole(parameter).cpu() for name, parameter in self.head.named_parameters()}
        if self._hardware.ranks.is_main_process:
            save_file(head, folder / "head.safetensors")
            layers = len(self.backbone.layers) if hasattr(self.backbone, "layers") else None
            write_record(folder / "termrise.json", {"role": "critic", "layers": layers})

    def forward(self, pack: Pack) -> Tensor:
        """The value of the prefix before each generated token, [generated]."""
        with self._hardware.autocast():
            hidden = pack.hidden_before_generated(self.backbone)
        return self.head(hidden)


def _shorten(backbone: PreTrainedModel, layers: int) -> None:
    config = backbone.config
    if not hasattr(backbone, "layers"):
        raise UserError(f"critic.layers: cannot shorten a {config.model_type} model; remove the key")
    backbone.layers = backbone.layers[:layers]
    config.num_hidden_layers = len(backbone.layers)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
