"""The critic: a separate copy of the actor's backbone, with a scalar head."""

import copy
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel

from ...configs.errors import UserError
from ...envs.storage import atomically, read_record, write_record
from .hardware import Hardware
from .packing import Pack


class Critic(nn.Module):
    def __init__(self, backbone: PreTrainedModel, hardware: Hardware) -> None:
        super().__init__()
        self.backbone, self._hardware = backbone, hardware
        self.head = nn.Linear(backbone.config.get_text_config().hidden_size, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.to(hardware.device).eval()

    @classmethod
    def from_actor(cls, actor: PreTrainedModel, layers: int | None, hardware: Hardware) -> Self:
        """`layers` keeps only the first so many."""
        backbone = copy.deepcopy(actor.base_model)
        config = backbone.config
        if layers is not None:
            if not hasattr(backbone, "layers"):
                raise UserError(f"critic.layers: cannot shorten a {config.model_type} model; remove the key")
            backbone.layers = backbone.layers[:layers]
            config.num_hidden_layers = len(backbone.layers)
            if getattr(config, "layer_types", None):
                config.layer_types = config.layer_types[:layers]
        return cls(backbone, hardware)

    @classmethod
    def load(cls, folder: Path, hardware: Hardware) -> Self:
        read_record(folder / "termrise.json")
        critic = cls(AutoModel.from_pretrained(folder, dtype=torch.float32), hardware)
        critic.head.load_state_dict(load_file(folder / "head.safetensors"))
        return critic

    def save(self, folder: Path) -> None:
        with atomically(folder) as draft:
            self.backbone.save_pretrained(draft)
            save_file(self.head.state_dict(), draft / "head.safetensors")
            write_record(draft / "termrise.json", {"role": "critic"})

    def forward(self, pack: Pack) -> Tensor:
        """The value of the prefix before each generated token, [generated]."""
        with self._hardware.autocast():
            hidden = pack.hidden_before_generated(self.backbone)
        return self.head(hidden.float())[:, 0]
