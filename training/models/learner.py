"""A model with its optimiser, on one rank or spread over many by DDP or ZeRO."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .hardware import Hardware
from .optimiser_state import ModelAndOptimiserState
from .packing import Pack, Packs
from .zero import zero_config


def accumulate(model: Any, packs: Packs, loss_of: Callable[[Pack], Tensor], hardware: Hardware) -> float:
    """Leaves the gradient of the losses' sum over all ranks' packs, and returns that sum.

    `model` is as DDP or DeepSpeed wrapped it, and `loss_of` must call it through that wrapper.
    """
    zero, total = hardware.parallel.strategy != "ddp", torch.zeros((), device=hardware.device)
    for index, pack in enumerate(packs):
        last = index == len(packs) - 1
        if zero:
            model.set_gradient_accumulation_boundary(last)
        with model.no_sync() if isinstance(model, DistributedDataParallel) and not last else nullcontext():
            loss = loss_of(pack)
            scaled = loss * (0 if pack.filler else hardware.ranks.size)  # the ranks' gradients are averaged
            model.backward(scaled) if zero else scaled.backward()
        if not pack.filler:
            total += loss.detach()
    return float(hardware.ranks.sum(total))


class _AdamW(torch.optim.AdamW):
    """Skips a gradient that is not finite, or is zero: that step would be only weight decay and old momentum."""

    norm: Callable[[], float]

    @property
    def has_gradient(self) -> bool:
        return 0 < self.norm() < math.inf

    def step(self, closure: Any = None) -> Any:
        return super().step(closure) if self.has_gradient else None


class Learner:
    """It stays in eval mode: dropout would move the ratio before any update. With no groups it only predicts."""

    def __init__(
        self,
        module: nn.Module,
        hardware: Hardware,
        groups: Sequence[dict[str, Any]] = (),
        weight_decay: float = 0.0,
        max_grad_norm: float = 1.0,
    ) -> None:
        self.module: Any = module.eval()
        self.model: Any = module
        """What to call: the module, in its wrapper if it has one."""
        self._hardware, self._max_grad_norm = hardware, max_grad_norm
        groups = [{**group, "params": [p for p in group["params"] if p.requires_grad]} for group in groups]
        self._optimizer: Any = None
        if groups:
            self._optimizer = _AdamW(groups, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)
        strategy = hardware.parallel.strategy
        self._zero = strategy == "zero3" or (strategy == "zero2" and bool(groups))
        if self._zero:
            import deepspeed

            config = zero_config(hardware, max_grad_norm)
            self.model = deepspeed.initialize(model=module, optimizer=self._optimizer, config=config)[0]
            self.model.eval()
        self._move(None)

    @contextmanager
    def resident(self) -> Iterator[None]:
        """Every use of the model is inside this. With `parallel.offload_idle`, it is in host memory outside."""
        self._move(self._hardware.device)
        if not self._zero and self._optimizer and self._hardware.ranks.size > 1:
            # Anew each time, because DDP loses its hooks when weights change device.
            self.model = DistributedDataParallel(
                self.module, init_sync=False, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        yield
        if not self._zero:
            self.model = self.module
        self._move(None)

    def step(self, packs: Packs, loss_of: Callable[[Pack], Tensor]) -> tuple[float, float] | None:
        """One update. Returns the loss and the gradient's norm, or None if that was zero or not finite."""
        loss = accumulate(self.model, packs, loss_of, self._hardware)
        if self._zero:
            self._optimizer.norm = lambda: float(self.model.optimizer._global_grad_norm)
            self.model.step()
            if self.model.optimizer.overflow:
                return None
        else:
            norm = float(nn.utils.clip_grad_norm_(self.module.parameters(), self._max_grad_norm))
            self._optimizer.norm = lambda: norm
            self._optimizer.step()
            self._optimizer.zero_grad()
        return (loss, self._optimizer.norm()) if self._optimizer.has_gradient else None

    def fill(self, parameter: nn.Parameter, value: float) -> None:
        """Sets a trained weight, and ZeRO's master copy of it."""
        own = getattr(parameter, "ds_tensor", parameter)  # under ZeRO-3, this rank's part
        own.data.fill_(value)
        parameter.data.fill_(value)
        if self._zero:
            from deepspeed.utils import safe_set_full_fp32_param, safe_set_local_fp32_param

            set_master = safe_set_full_fp32_param if own is parameter else safe_set_local_fp32_param
            set_master(parameter, torch.full(own.shape, value, device=self._hardware.device))

    def save_checkpoint(self, folder: Path, name: str) -> None:
        with self.resident():
            self._state().save_checkpoint(folder, name)

    def load_checkpoint(self, folder: Path, name: str) -> None:
        with self.resident():
            self._state().load_checkpoint(folder, name)

    def close(self) -> None:
        if self._zero:  # its hooks would otherwise keep the model's memory for the rest of the run
            self.model.destroy()

    def _state(self) -> ModelAndOptimiserState:
        zero = self.model.optimizer if self._zero else None
        return ModelAndOptimiserState(self.module, self._optimizer, self._hardware.ranks, zero)

    def _move(self, device: torch.device | None) -> None:
        """To the device, or with None to host memory."""
        if not self._hardware.parallel.offload_idle:
            return
        if not self._zero:
            self.module.to(device or "cpu")
            for state in self._optimizer.state.values() if self._optimizer else ():
                state.update({name: tensor.to(device or "cpu") for name, tensor in state.items()})
        elif self._optimizer and device:
            self.model.reload_states()
        elif self._optimizer:
            self.model.offload_states(pin_memory=self._hardware.device.type == "cuda")
        torch.cuda.empty_cache()
