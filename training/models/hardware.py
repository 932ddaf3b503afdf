"""Chooses the device, the precision and the ranks, once."""

import ctypes
import gc
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from ...configs.errors import MachineError
from ...configs.model import ModelConfig
from ...configs.scale import ParallelConfig
from ..ranks import Ranks, join_ranks

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@dataclass(frozen=True)
class Hardware:
    """`dtype` is what products are computed in."""

    device: torch.device
    dtype: torch.dtype
    ranks: Ranks = field(default_factory=Ranks)
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    fp32_head: bool = False

    def __str__(self) -> str:
        alone = self.ranks.size == 1 and self.parallel.strategy == "ddp"
        spread = "" if alone else f", {self.ranks.size} ranks with {self.parallel.strategy}"
        return f"{self.device.type} in {str(self.dtype).removeprefix('torch.')}{spread}"

    def autocast(self) -> torch.autocast:
        # Each weight is used once a pass, and a cache of the casts would hold a second copy of the model.
        enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)

    def weight_dtype(self) -> torch.dtype:
        """Trained weights are in fp32, so that small updates survive, unless ZeRO keeps such a copy itself."""
        return self.dtype if self.parallel.strategy != "ddp" else torch.float32


def count_gpus(config: ModelConfig) -> int:
    """Those that the run may use on this node."""
    count = 0 if config.device == "cpu" else torch.cuda.device_count()
    if config.device == "cuda" and not count:
        raise MachineError(
            f"model.device: torch {torch.__version__} finds no GPU; set it to cpu, or install a CUDA build"
        )
    return count


@contextmanager
def open_hardware(config: ModelConfig, parallel: ParallelConfig) -> Iterator[Hardware]:
    cuda = count_gpus(config) > 0
    if cuda:  # cuDNN plans each shape anew, and no two of our batches have the same
        torch.backends.cuda.enable_cudnn_sdp(False)
    else:
        _keep_freed_memory()
        os.environ["DS_ACCELERATOR"] = "cpu"
    with join_ranks(cuda, needs_group=parallel.strategy != "ddp") as ranks:
        dtype = torch.bfloat16 if ranks.on_main_process(lambda: _prefers_bf16(config, cuda)) else torch.float32
        if cuda and dtype == torch.bfloat16:  # autocast leaves the products of fp32 experts alone
            torch.set_float32_matmul_precision("high")
        device = torch.device("cuda", ranks.local_rank) if cuda else torch.device("cpu")
        yield Hardware(device, dtype, ranks, parallel, cuda if config.fp32_head is None else config.fp32_head)


def release_memory() -> None:
    """Gives back what a finished stage's engines held, which includes reference cycles."""
    gc.collect()
    torch.cuda.empty_cache()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def release_threads() -> None:
    """Ends the calling thread's team of CPU workers, until it next runs torch.

    While two teams exist, OpenMP puts workers to sleep after every operation, which costs a quarter of the speed.
    """
    if pause := getattr(_GLIBC, "omp_pause_resource_all", None):
        pause(1)


def _prefers_bf16(config: ModelConfig, cuda: bool) -> bool:
    if config.precision != "auto":
        return config.precision == "bf16"
    if cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return 2 * _product_s(torch.bfloat16) < _product_s(torch.float32)


def _product_s(dtype: torch.dtype) -> float:
    """CPUs range from several times faster in bf16 to several times slower, and their flags do not tell which."""
    inputs, weight = torch.ones(256, 512, dtype=dtype), torch.ones(1024, 512, dtype=dtype)
    times = []
    for _ in range(8):
        started = time.perf_counter()
        torch.nn.functional.linear(inputs, weight)
        times.append(time.perf_counter() - started)
    return min(times)


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faulting it in again can cost as much as the arithmetic."""
    if _GLIBC:
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_threshold, 2**25), (arena_max, 1)):
            _GLIBC.mallopt(option, value)
