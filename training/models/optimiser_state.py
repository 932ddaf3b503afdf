"""A model's trained weights and Adam's state, by name and in shards, so that any ranks and strategy can read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..ranks import Ranks
from .shards import Shards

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
        """All ranks write at once, a gigabyte each at a time, so that none holds more than that."""
        number, held, size = 0, dict[str, Tensor](), 0
        for key, share, length in self._shares():
            held[key] = self._shards.join(share.detach().to("cpu", copy=True), length)
            if (size := size + length * share.itemsize) >= _FILE_BYTES * self.ranks.size:
                self._shards.save(held, folder / f"{name}-{number:05}")
                number, held, size = number + 1, {}, 0
        if held:
            self._shards.save(held, folder / f"{name}-{number:05}")

    @torch.no_grad()
    def load_checkpoint(self, folder: Path, name: str) -> None:
        """The first release wrote files of whole tensors where there are now folders of shards."""
        parameters = self._parameters()
        for flat in self._flat():
            self.adam.state[flat] = _blank(flat)
        self._link()
        for path in sorted(folder.glob(f"{name}-*")):
            for key, value in sorted((self._shards.load(path) if path.is_dir() else load_file(path)).items()):
                part, _, owner = key.partition("/")
                (self._set_split if self.zero else self._set)(parameters[owner], part, value)
        self.ranks.wait()  # here, since a fast rank's next gather would be under NCCL's timeout

    @cached_property
    def _shards(self) -> Shards:
        return Shards(self.ranks)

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

    def _shares(self) -> Iterator[tuple[str, Tensor, int]]:
        """Each tensor's key, this rank's share of it, and its whole length."""
        if state := self.zero and self.adam.state.get(self._flat()[0]):
            self._link()
        for name, parameter in self._parameters().items():
            if not self.zero:
                for part, tensor in {"weight": parameter, **self.adam.state.get(parameter, {})}.items():
                    yield f"{part}/{name}", self._shards.share_of(tensor), tensor.numel()
                continue
            for part in ("weight", *(_MOMENTS if state else ())):
                yield f"{part}/{name}", *self._get_split(parameter, part)
            if state:
                yield f"step/{name}", self._shards.share_of(state["step"]), 1

    def _get_split(self, parameter: Any, part: str) -> tuple[Tensor, int]:
        from deepspeed import utils

        if not hasattr(parameter, "ds_tensor"):  # ZeRO-2 divides a whole group, and not each weight
            get_weight, get_moment = utils.safe_get_full_fp32_param, utils.safe_get_full_optimizer_state
            whole = get_weight(parameter) if part == "weight" else get_moment(parameter, part)
            return self._shards.share_of(whole), whole.numel()
        get_weight, get_moment = utils.safe_get_local_fp32_param, utils.safe_get_local_optimizer_state
        padded = get_weight(parameter) if part == "weight" else get_moment(parameter, part)
        own = self._shards.own(parameter.ds_numel)
        return padded[: own.stop - own.start], parameter.ds_numel

    def _set(self, parameter: nn.Parameter, part: str, value: Tensor) -> None:
        if part != "weight" and not self.adam.state[parameter]:
            self.adam.state[parameter] = _blank(parameter)
        target = parameter if part == "weight" else self.adam.state[parameter][part]
        target.copy_(self._shards.whole(value).view_as(target))

    def _set_split(self, parameter: Any, part: str, value: Tensor) -> None:
        from deepspeed import utils

        if part == "step":
            step = float(self._shards.whole(value))
            for flat in self._flat():
                self.adam.state[flat]["step"].clamp_(min=step)
            return
        own = getattr(parameter, "ds_tensor", None)
        if own is None or (part == "weight" and parameter.numel()):  # ZeRO-3 keeps only small ones whole
            value = self._shards.whole(value).view_as(parameter)
            if part == "weight":
                parameter.data.copy_(value)
        set_weight, set_moment = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if own is not None:  # there, those fail on an uneven split
            set_weight, set_moment = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state
            share = self._shards.share_of(value)
            value = nn.functional.pad(share, (0, own.numel() - len(share)))
            if part == "weight":
                own.data.copy_(value)
        set_weight(parameter, value) if part == "weight" else set_moment(parameter, value, part)


def _blank(parameter: Tensor) -> dict[str, Tensor]:
    return {
        "step": torch.zeros((), device=parameter.device),
        **{name: torch.zeros_like(parameter) for name in _MOMENTS},
    }
