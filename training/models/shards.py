"""Flat tensors of which each rank writes and reads one share, with torch.distributed.checkpoint.

The files are safetensors, so loading runs no code. Any number of ranks can read what any other number wrote.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.tensor import DeviceMesh, DTensor, Shard

from ..ranks import Ranks


@dataclass(frozen=True)
class Shards:
    """Every rank must make each call."""

    ranks: Ranks

    def own(self, length: int) -> slice:
        """This rank's share of a flat tensor. ZeRO-3 divides a weight in the same way."""
        each = -(-length // self.ranks.size)
        return slice(min(self.ranks.rank * each, length), min((self.ranks.rank + 1) * each, length))

    def join(self, share: Tensor, length: int) -> Tensor:
        """The shares as one tensor. Nothing is sent between ranks."""
        if self.ranks.size == 1:
            return share
        return DTensor.from_local(share, self._mesh, [Shard(0)], shape=torch.Size([length]), stride=(1,))

    def share_of(self, tensor: Tensor) -> Tensor:
        return tensor.to_local() if isinstance(tensor, DTensor) else tensor.flatten()[self.own(tensor.numel())]

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    def save(self, tensors: Mapping[str, Tensor], folder: Path) -> None:
        self._run(dcp.save, tensors, storage_writer=dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True))

    def load(self, folder: Path) -> dict[str, Tensor]:
        reader, tensors = dcp.HuggingFaceStorageReader(str(folder)), {}
        stored: Mapping[str, Any] = reader.read_metadata().state_dict_metadata
        for key in sorted(stored):
            own = self.own(length := stored[key].size.numel())
            tensors[key] = self.join(torch.empty(own.stop - own.start, dtype=stored[key].properties.dtype), length)
        self._run(dcp.load, tensors, storage_reader=reader)
        return tensors

    @cached_property
    def _mesh(self) -> DeviceMesh:
        assert self.ranks.patient
        return DeviceMesh.from_group(self.ranks.patient, "cpu")

    def _run(self, action: Callable[..., object], tensors: Mapping[str, Tensor], **storage: Any) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # that there is only one process
                action(tensors, process_group=self.ranks.patient, no_dist=self.ranks.size == 1, **storage)
        except dcp.CheckpointException as error:  # its cause, such as a full disk, is what callers explain
            raise next(iter(error.failures.values()))[0] from None
