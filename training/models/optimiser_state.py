"""A model's trained weights and Adam's state, whole and by name, so that any ranks and strategy can read them back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..ranks import Ranks

_MOMENTS = ("exp_avg", "exp_avg_sq")
_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class ModelAndOptimiserState:
    """Every rank must make each call. `zero` is DeepSpeed's optimiser, where that holds the master weights."""

    module: nn.Module
    adam: Any
    ranks: Ranks
    zero: Any = None

    def save_checkpoint(self, folder: Path, name: str) -> None:
        """The ranks write files in turn, so that none ever holds more than one."""
        number = size = 0
        held: dict[str, Tensor] = {}

        def flush() -> None:
            if held:
                save_file(held, folder / f"{name}-{number:05}.safetensors")
                held.clear()

        for key, tensor in self._tensors():
            if number % self.ranks.size == self.ranks.rank:
                held[key] = tensor.detach().cpu().contiguous()
            if (size := size + tensor.nbytes) >= _FILE_BYTES:
                flush()
                number, size = number + 1, 0
        flush()

    @torch.no_grad()
    def load_checkpoint(self, folder: Path, name: str) -> None:
        parameters = self._parameters()
        for flat in self._flat():
            self.adam.state[flat] = _blank(flat)
        self._link()
        for path in sorted(folder.glob(f"{name}-*.safetensors")):
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    part, _, owner = key.partition("/")
                    (self._set_split if self.zero else self._set)(parameters[owner], part, file.get_tensor(key))
        self.ranks.wait()  # here, since a fast rank's next gather would be under NCCL's timeout

    def _parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}

    def _flat(self) -> list[Tensor]:
        """What ZeRO gives Adam in place of the parameters."""
        names = ("fp32_partitioned_groups_flat", "single_partition_of_fp32_groups")
        return next((getattr(self.zero, name) for name in names if hasattr(self.zero, name)), [])

    def _link(self) -> None:
        """ZeRO-2 finds a parameter's moments by views, which it makes only once, after its first group's first step."""
        if hasattr(self.zero, "_hp_optimizer_states_linked"):
            self.zero._hp_optimizer_states_linked = False
            self.zero._lazy_init_hp_params_optimizer_state()

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        if not self.zero:
            for name, parameter in self._parameters().items():
                parts = {"weight": parameter, **self.adam.state.get(parameter, {})}
                yield from ((f"{part}/{name}", tensor) for part, tensor in parts.items())
            return
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        if state := self.adam.state.get(self._flat()[0]):
            self._link()
        for name, parameter in self._parameters().items():
            yield f"weight/{name}", safe_get_full_fp32_param(parameter)
            if state:
                yield f"step/{name}", state["step"].clone()
                yield from ((f"{part}/{name}", safe_get_full_optimizer_state(parameter, part)) for part in _MOMENTS)

    def _set(self, parameter: nn.Parameter, part: str, value: Tensor) -> None:
        if part != "weight" and not self.adam.state[parameter]:
            self.adam.state[parameter] = _blank(parameter)
        (parameter if part == "weight" else self.adam.state[parameter][part]).copy_(value)

    def _set_split(self, parameter: Any, part: str, value: Tensor) -> None:
        from deepspeed import utils

        if part == "step":
            for flat in self._flat():
                self.adam.state[flat]["step"].clamp_(min=float(value))
            return
        if part == "weight" and parameter.numel():  # ZeRO-3 keeps only small ones whole
            parameter.data.copy_(value)
        set_weight, set_moment = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if (own := getattr(parameter, "ds_tensor", None)) is not None:  # there, those fail on an uneven split
            set_weight, set_moment = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state
            padded = nn.functional.pad(value.flatten(), (0, own.numel() * self.ranks.size - value.numel()))
            value = padded.view(self.ranks.size, -1)[self.ranks.rank]
            if part == "weight":
                own.data.copy_(value)
        set_weight(parameter, value) if part == "weight" else set_moment(parameter, value, part)


def _blank(parameter: Tensor) -> dict[str, Tensor]:
    return {
        "step": torch.zeros((), device=parameter.device),
        **{name: torch.zeros_like(parameter) for name in _MOMENTS},
    }
