"""What a recipe needs of this machine: its optional packages, and GPUs for the trainer and for vLLM."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from ...configs.errors import MachineError, UserError
from ...configs.schema import Recipe


def check_installed(recipe: Recipe) -> None:
    """The extras that the recipe needs. A dry run skips this, since it may be for another machine."""
    if recipe.parallel.strategy != "ddp" and not find_spec("deepspeed"):
        raise MachineError("parallel.strategy: DeepSpeed is not installed; run `pip install -e '.[deepspeed]'`")
    if recipe.rollout.sampler != "vllm":
        return
    config = recipe.vllm
    if (config.sync == "nccl" or not (config.urls or config.python)) and not find_spec("vllm"):
        elsewhere = "set vllm.sync to auto" if config.sync == "nccl" else "set vllm.python to a Python that has it"
        raise MachineError(f"rollout.sampler: vLLM is not installed; run `pip install -e '.[vllm]'`, or {elsewhere}")
    if not config.urls:
        vllm_python(recipe)


def check_sync(recipe: Recipe, has_gpus: bool) -> None:
    if not has_gpus and recipe.rollout.sampler == "vllm" and recipe.vllm.sync == "nccl":
        raise UserError("vllm.sync: nccl needs GPUs, and this run has none; set it to auto")


def vllm_python(recipe: Recipe) -> Path:
    found = shutil.which(os.path.expanduser(recipe.vllm.python or sys.executable))
    if found is None:
        raise UserError(f"vllm.python: {recipe.vllm.python} is not a program; give the Python that has vLLM")
    return Path(found).absolute()


def check_sequence_groups(recipe: Recipe, ranks: int) -> None:
    if ranks % (size := recipe.parallel.sequence_parallel):
        raise UserError(
            f"parallel.sequence_parallel: {size} does not divide the number of ranks, which is {ranks}; "
            "lower it, or change parallel.ranks"
        )


def ranks_per_node(recipe: Recipe, gpus: int, launched: int = 0) -> int:
    """A launcher's count, or the recipe's, or one for each GPU that vLLM leaves."""
    asked = launched or recipe.parallel.ranks
    if not gpus:
        return asked or 1
    if recipe.server_gpus and "CROSS_RANK" in os.environ:
        raise UserError("rollout.sampler: the deepspeed launcher hides the GPUs that vLLM needs; run termrise alone")
    servers = recipe.vllm.replicas * recipe.vllm.tensor_parallel if recipe.rollout.sampler == "vllm" else 0
    free = gpus - recipe.server_gpus
    if free < 1 or (servers > gpus and not recipe.vllm.urls):
        raise UserError(
            f"vllm.replicas: with vllm.tensor_parallel, the servers take {servers} of a node's {gpus} GPUs; "
            "lower them, and leave the trainer a GPU or set vllm.share_gpus"
        )
    if asked and asked > free:
        raise UserError(f"parallel.ranks: a node has {free} GPUs for training, not {asked}; start at most {free} ranks")
    return asked or free
