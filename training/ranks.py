"""The one process group of a run.

Every rank runs the same stages on the same tasks and seeds, and does its share of rollouts and of each update.
The main process alone writes the record.
"""

import atexit
import functools
import heapq
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ..configs.errors import MachineError

T = TypeVar("T")
_CAUSE = "termrise/cause"


@dataclass(frozen=True)
class Ranks:
    """The default is a process on its own."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    nodes: tuple[str, ...] = ("",)
    """Each rank's node."""
    patient: dist.ProcessGroup | None = None
    """A gloo group for waiting, since an episode can outlast NCCL's timeout."""

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    @property
    def local_main_rank(self) -> int:
        """The first rank on this rank's node."""
        return self.nodes.index(self.nodes[self.rank])

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.patient)
        return values

    def on_main_process(self, work: Callable[[], T]) -> T:
        """Runs `work` on the main process while the others wait, and gives all its result."""
        box: list[Any] = [work() if self.is_main_process else None]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, self.patient)
        return box[0]

    def wait(self) -> None:
        if self.size > 1:
            dist.barrier(self.patient)

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def share(self, costs: Sequence[int], together: int = 1) -> list[int]:
        """The indices that fall to this rank when each item, dearest first, goes to the least loaded.

        Groups of `together` neighbouring ranks get the same share.
        """
        loads, mine = [(0, rank) for rank in range(self.size // together)], []
        for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + costs[index], rank))
            if rank == self.rank // together:
                mine.append(index)
        return sorted(mine)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def join_ranks(cuda: bool, needs_group: bool) -> Iterator[Ranks]:
    """Joins the ranks that a launcher started. DeepSpeed `needs_group` even for one."""
    if "WORLD_SIZE" not in os.environ and not needs_group:
        yield Ranks()
        return
    store, ranks = _process_group(cuda)
    atexit.unregister(dist.destroy_process_group)  # after a failure it would wait for ranks that are gone
    try:
        yield ranks
        ranks.wait()
    except Exception as error:
        if ranks.size > 1 and (cause := _earlier_cause(store, f"rank {ranks.rank}: {error}")):
            raise MachineError(f"stopped with {cause}") from error
        raise
    atexit.register(dist.destroy_process_group)


@functools.cache
def _process_group(cuda: bool) -> tuple[dist.Store, Ranks]:
    """It lasts as long as the process, since a script may train and then evaluate, and DeepSpeed holds on to it."""
    if "WORLD_SIZE" not in os.environ:
        alone = {"WORLD_SIZE": "1", "RANK": "0", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1"}
        os.environ.update(alone, MASTER_PORT=str(free_port()))
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    if cuda:
        torch.cuda.set_device(local_rank)
    store, rank, size = next(dist.rendezvous("env://"))
    dist.init_process_group("nccl" if cuda else "gloo", store=store, rank=rank, world_size=size)
    patient = dist.new_group(backend="gloo", timeout=timedelta(days=7))
    nodes = Ranks(rank, size, patient=patient).gather(f"{socket.gethostname()}/{rank - local_rank}")
    return store, Ranks(rank, size, local_rank, tuple(nodes), patient)


def _earlier_cause(store: dist.Store, cause: str) -> str | None:
    """When one rank fails, the others' next exchange fails too. The first to fail leaves its cause for them."""
    with suppress(dist.DistError):
        first = store.compare_set(_CAUSE, "", cause).decode()
        return None if first.partition(": ")[2] == cause.partition(": ")[2] else first
    return "rank 0, whose message says why"
