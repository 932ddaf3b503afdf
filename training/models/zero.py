"""DeepSpeed's ZeRO: its settings, and reading weights that it has split among the ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

from .hardware import Hardware


def zero_config(hardware: Hardware, max_grad_norm: float = 1.0) -> dict[str, Any]:
    """In bf16, DeepSpeed keeps the fp32 master weights in the optimiser."""
    parallel = hardware.parallel
    zero: dict[str, Any] = {"stage": 3 if parallel.strategy == "zero3" else 2}
    cuda = hardware.device.type == "cuda"
    if not cuda:  # the default buffers are sized for a GPU, at gigabytes each
        zero |= {"reduce_bucket_size": 2**24, "allgather_bucket_size": 2**24, "overlap_comm": False}
        zero["stage3_param_persistence_threshold"] = 0  # or the small models that a CPU trains would not be split
    if parallel.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": cuda}
    if parallel.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": cuda}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": hardware.dtype == torch.bfloat16, "check_grad_overflow": True},
        "data_types": {"grad_accum_dtype": "fp32"},
        "gradient_clipping": max_grad_norm,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW runs on the host too, and needs no compiler
        # Steps are counted by us, since the number of packs differs from one to the next.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
    }


@contextmanager
def loading_split(hardware: Hardware) -> Iterator[None]:
    """Under ZeRO-3, `from_pretrained` in this block splits a model as it loads, so that no GPU holds it whole."""
    held = HfDeepSpeedConfig(zero_config(hardware)) if hardware.parallel.strategy == "zero3" else None
    try:
        yield
    finally:
        del held
        unset_hf_deepspeed_config()


def whole(parameter: nn.Parameter) -> Tensor:
    if not hasattr(parameter, "ds_id"):
        return parameter.detach()
    import deepspeed

    with deepspeed.zero.GatheredParameters([parameter]):
        return parameter.detach().clone()
