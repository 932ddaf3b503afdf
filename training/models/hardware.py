"""Chooses the device and the precision, once."""

import ctypes
import gc
import platform
import time
from dataclasses import dataclass

import torch

from ...configs.errors import MachineError
from ...configs.schema import Model

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@dataclass(frozen=True)
class Hardware:
    """Weights are always kept in fp32, so that small updates survive. `dtype` is what products are computed in."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def choose_hardware(config: Model) -> Hardware:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise MachineError(
            f"model.device: torch {torch.__version__} finds no GPU; set it to cpu, or install a CUDA build"
        )
    cuda = config.device != "cpu" and torch.cuda.is_available()
    if cuda:  # cuDNN plans each shape anew, and no two of our batches have the same
        torch.backends.cuda.enable_cudnn_sdp(False)
    else:
        _keep_freed_memory()
    if config.precision != "auto":
        bf16 = config.precision == "bf16"
    elif cuda:
        bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        bf16 = 2 * _product_s(torch.bfloat16) < _product_s(torch.float32)
    return Hardware(torch.device("cuda" if cuda else "cpu"), torch.bfloat16 if bf16 else torch.float32)


def release_memory() -> None:
    """Gives back what a finished stage's engines held, which includes reference cycles."""
    gc.collect()
    torch.cuda.empty_cache()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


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
