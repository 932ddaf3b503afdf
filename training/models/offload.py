"""Keeps layers' inputs in host memory between the two passes. The copies run on a stream beside the arithmetic."""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

# Pinned memory is rounded up to a power of two and then cached. Blocks of one size serve packs of any length.
_BLOCK_BYTES = 2**26


class Offloader:
    """For one model. A layer's input leaves the device while that layer runs, and returns one layer early."""

    def __init__(self) -> None:
        self._newest: weakref.ref[_Saved] | None = None

    def saving(self) -> torch.autograd.graph.saved_tensors_hooks:
        return torch.autograd.graph.saved_tensors_hooks(self._save, _Saved.take)

    def _save(self, tensor: Tensor) -> "_Saved":
        if below := self._newest() if self._newest else None:
            below.release()
        self._newest = weakref.ref(saved := _Saved(tensor.detach(), below))
        return saved


class _Saved:
    """Device memory is allocated and freed on the main stream only, and never while a copy may still use it."""

    def __init__(self, tensor: Tensor, below: "_Saved | None") -> None:
        self._tensor: Tensor | None = tensor.contiguous()
        self._below, self._shape, self._dtype, self._device = below, tensor.shape, tensor.dtype, tensor.device
        self._streams, blocks = torch.get_device_module(tensor.device), _blocks(self._tensor)
        pinned = tensor.device.type == "cuda"
        self._host = [torch.empty(len(block), dtype=tensor.dtype, pin_memory=pinned) for block in blocks]
        self._copy(self._host, blocks)

    def release(self) -> None:
        self._streams.current_stream().wait_event(self._copied)
        self._tensor = None

    def take(self) -> Tensor:
        tensor = self._fetch()
        self.release()
        if self._below:
            self._below._fetch()
        return tensor

    def _fetch(self) -> Tensor:
        if self._tensor is None:
            self._tensor = torch.empty(self._shape, dtype=self._dtype, device=self._device)
            self._copy(_blocks(self._tensor), self._host)
        return self._tensor

    def _copy(self, targets: list[Tensor], sources: list[Tensor]) -> None:
        side = _side_stream(self._device)
        side.wait_stream(self._streams.current_stream())
        with self._streams.stream(side):
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source, non_blocking=True)
        self._copied = side.record_event()


def _blocks(tensor: Tensor) -> list[Tensor]:
    return list(tensor.view(-1).split(_BLOCK_BYTES // tensor.itemsize))


@functools.cache
def _side_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).Stream()
