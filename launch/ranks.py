"""Starts a command's ranks, or joins those that a launcher started."""

import logging
import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..configs.errors import MachineError, UserError
from ..configs.schema import Recipe
from ..envs.sandbox.probe import require_sandbox
from ..training.samplers.requirements import check_installed, check_sync, ranks_per_node

if TYPE_CHECKING:
    from ..training.models.hardware import Hardware

# CUDA's, the host allocator's and NCCL's words for it.
_NO_MEMORY = ("out of memory", "can't allocate memory")


@contextmanager
def start_ranks(
    recipe: Recipe, nodes: int = 1, meet_at: str | None = None, relaunch: bool = True
) -> Iterator["Hardware"]:
    """If the run should have several ranks and no launcher started any, the command is run again under torchrun."""
    if nodes > 1 and not re.fullmatch(r".+:\d+", meet_at or ""):
        raise UserError("--meet-at: several nodes need the first one's name and a free port, such as node1:29500")
    require_sandbox(recipe.sandbox)
    check_installed(recipe)
    for name, value in (("HF_HUB_DISABLE_TELEMETRY", "1"), ("TOKENIZERS_PARALLELISM", "false")):
        os.environ.setdefault(name, value)
    if (programs := str(Path(sys.executable).parent)) not in os.get_exec_path():  # DeepSpeed looks for ninja there
        os.environ["PATH"] += f"{os.pathsep}{programs}"
    import transformers

    from ..training.models.hardware import count_gpus, open_hardware

    gpus = count_gpus(recipe.model)
    check_sync(recipe, bool(gpus))
    launched = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 0)
    ranks = ranks_per_node(recipe, gpus, launched)
    if ranks * nodes > 1 and "WORLD_SIZE" not in os.environ:
        if relaunch:
            _run_under_torchrun(ranks, nodes, meet_at)
        raise UserError(
            f"parallel.ranks: this run has {ranks} ranks; start your script with `torchrun --nproc-per-node {ranks}`, "
            "or set parallel.ranks to 1"
        )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Libraries print, and stdout is for results alone.
    with redirect_stdout(sys.stderr), open_hardware(recipe.model, recipe.parallel) as hardware:
        try:
            yield hardware
        except (RuntimeError, MemoryError, UserError) as error:
            cause = error.__cause__ if isinstance(error, UserError) else error  # as when a user's reward runs out
            if isinstance(cause, MemoryError) or any(words in str(cause) for words in _NO_MEMORY):
                from .sizing.remedies import remedies

                raise MachineError(f"out of memory; {'; or '.join(remedies(recipe))}. Then run it again") from error
            raise


def _run_under_torchrun(ranks: int, nodes: int, meet_at: str | None) -> NoReturn:
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError
    from torch.distributed.run import main as torchrun

    from ..training.ranks import free_port

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // ranks)))
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)  # the ranks have said what went wrong
    # On a signal a rank finishes its update and saves, which can take longer than the 30 s that it would be given.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "1800")
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    if nodes > 1:
        address = [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={meet_at}", "--rdzv-id=termrise"]
    try:
        torchrun([f"--nproc-per-node={ranks}", *address, "-m", "termrise.launch", *sys.argv[1:]])
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except RendezvousError as error:
        raise MachineError(
            f"--meet-at: the {nodes} nodes did not meet at {meet_at}, or one has left: {error}"
        ) from error
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            cause = f"rank {rank} was killed by {failure.signal_name()}"
            raise MachineError(f"{cause}; if the host ran out of memory, start fewer ranks") from error
        sys.exit(min(other.exitcode for other in error.failures.values() if other.exitcode > 0))
    sys.exit(0)


def allow_many_files() -> None:
    """Each live sandbox holds several descriptors."""
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
