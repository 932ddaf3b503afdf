"""The vLLM sampler. Every rank samples; one rank a node, or the main process for a user's servers, controls them."""

import asyncio
import shutil
import threading
import uuid
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerBase

from ....configs.errors import MachineError
from ....configs.model import ModelConfig, split_revision
from ....configs.schema import Recipe
from ....envs.concurrency import run_all
from ....envs.seeds import derive_seed
from ...models.hardware import Hardware, release_memory
from ...models.revision import commit_of
from ...models.weights import Weights
from ...rollout.episode import Span
from ...rollout.sampler import Request
from .checks import check_reloading, check_server
from .nccl import NcclSender
from .replica import Replica, ServerRefused
from .server import BASE_NAME, Served, absolute, start_servers


@contextmanager
def open_vllm(
    recipe: Recipe, actor: str, tokenizer: PreTrainedTokenizerBase, tokens: int, hardware: Hardware, folder: Path
) -> Iterator["VllmSampler"]:
    """`folder` takes logs and the weights in transit. All ranks and servers must see it at the same path."""
    config, ranks, model, cuda = recipe.vllm, hardware.ranks, recipe.model.name, hardware.device.type == "cuda"
    check_reloading(recipe, cuda)
    stamp = ranks.on_main_process(lambda: f"termrise-{uuid.uuid4().hex[:8]}")
    served = Served(absolute(actor))
    if recipe.weight_sync(cuda) == "adapter" and actor != model:
        served = Served(absolute(model), Path(actor, "adapter").resolve(), f"{stamp}-first")
    with ExitStack() as stack:
        if ranks.is_main_process:
            shutil.rmtree(folder / "sync", ignore_errors=True)  # a killed run's
            stack.callback(shutil.rmtree, folder / "sync", ignore_errors=True)
        if config.urls:
            replicas = [Replica(str(url), config) for url in config.urls]
            names = run_all(check_server(replica, recipe, tokenizer, tokens, cuda) for replica in replicas)
            if actor == model or served.adapter:
                base = ranks.on_main_process(lambda: _reloadable(recipe.model, folder / "sync/base"))
                served = replace(served, model=base)
        else:
            starts = ranks.rank == ranks.local_main_rank
            servers = start_servers(recipe, served, tokens, hardware, folder / "logs") if starts else []
            for server in servers:
                stack.callback(server.stop)
            urls = ranks.gather([server.url for server in servers])[ranks.local_main_rank]
            replicas = [Replica(url, config, servers[index] if starts else None) for index, url in enumerate(urls)]
            run_all(replica.call("/health") for replica in replicas if replica.server)
            names = [BASE_NAME] * len(replicas)
        ranks.wait()
        yield VllmSampler(recipe, dict(zip(replicas, names, strict=True)), served, stamp, hardware, folder)


def _reloadable(model: ModelConfig, shared: Path) -> str:
    """Given a Hub name to reload, vLLM takes its main branch. Any other commit is handed over as a folder."""
    name, revision = split_revision(model.source)
    if not revision or commit_of(name, revision) == commit_of(name, None):
        return absolute(name)
    return str(snapshot_download(name, revision=revision, local_dir=shared, allow_patterns=["*.safetensors", "*.json"]))


def _at_most_128(stop_ids: frozenset[int]) -> list[int]:
    """vLLM takes no more, so a reply is cut here at any other. End tokens are a vocabulary's first or last."""
    ordered = sorted(stop_ids)
    return ordered[:120] + ordered[120:][-8:]


class VllmSampler:
    def __init__(
        self, recipe: Recipe, names: dict[Replica, str], served: Served, stamp: str, hardware: Hardware, folder: Path
    ) -> None:
        self.version, self._model = 0, recipe.model
        self._config, self._names, self._replicas = recipe.vllm, names, list(names)
        self._sync = recipe.weight_sync(hardware.device.type == "cuda")
        self._served, self._stamp, self._hardware, self._folder = served, stamp, hardware, folder / "sync"
        self._controlled = [r for r in names if r.server or (self._config.urls and hardware.ranks.is_main_process)]
        self._servers = [replica.server for replica in names if replica.server]
        self._nccl = None
        if self._sync == "nccl":
            self._nccl = NcclSender([r.url for r in self._controlled], hardware, self._config.request_timeout_s)
            for server in self._servers:  # a new process would not be in the NCCL group
                server.served = None
        self._open = threading.Event()
        self._asleep = False
        self._deferred: tuple[Served, int] | None = None
        if self._config.urls:  # an earlier run may have left its weights there, or left it asleep
            if self._config.share_gpus:
                self._control(lambda replica: replica.call("/wake_up", {}))
            with self._paused():
                self._control(lambda replica: self._reload(replica, served.model))
                if served.adapter:
                    self._control(lambda replica: self._install(replica, served))
            for replica in self._replicas:
                replica.stamp = stamp
        self._open.set()

    async def sample(self, request: Request) -> Span:
        """A reply that a change of weights cuts short goes on under the new ones."""
        replica = self._replicas[request.episode % len(self._replicas)]  # where its prefix is cached
        ids: list[int] = []
        logprobs: list[float] = []
        versions: list[int] = []
        while len(ids) < request.max_tokens and not (ids and ids[-1] in request.stop_ids):
            while not self._open.is_set():
                await asyncio.sleep(0.02)
            version = self.version
            body = {
                "model": self._served.adapter_name or self._names[replica],
                "prompt": request.ids + ids,
                "max_tokens": request.max_tokens - len(ids),
                "temperature": request.temperature,
                "top_p": request.top_p,
                # vLLM's CPU build dies when it splits the prompt of a request that has a seed.
                "seed": None if self._hardware.device.type == "cpu" else derive_seed(request.seed, len(ids)),
                "stop_token_ids": _at_most_128(request.stop_ids),
                "ignore_eos": True,
                "logprobs": 0,
                "return_token_ids": True,
            }
            answer = await replica.call("/v1/completions", body, partial(self._is_outdated, version))
            if answer is None:
                continue
            (choice,) = answer["choices"]
            if not (new := choice["token_ids"]) and choice["finish_reason"] != "abort":
                raise MachineError(f"vLLM at {replica.url} gave an empty reply, ended by {choice['finish_reason']}")
            if new:
                count = next((n for n, token in enumerate(new, 1) if token in request.stop_ids), len(new))
                ids += new[:count]
                logprobs += choice["logprobs"]["token_logprobs"][:count]
                versions += [version] * count
        return Span("reply", np.array(ids, np.int32), np.array(logprobs, np.float32), np.array(versions, np.int32))

    def load(self, weights: Weights, version: int) -> None:
        if self._nccl:
            with self._paused():
                self._nccl.send(weights)
                self.version = version
            return
        # A new name and path each time, or vLLM would go on using what it has cached.
        folder = self._folder / str(version)
        if self._sync == "adapter":
            weights.save_adapter(folder)
            served = Served(self._served.model, folder, f"{self._stamp}-{version}")
        else:
            weights.save(folder, self._hardware.dtype)
            served = Served(str(folder))
        if self._asleep:
            self._deferred = served, version
        else:
            self._switch(served, version)

    @contextmanager
    def as_saved(self, actor: str) -> Iterator[None]:
        """A merged model is what users export, and in bf16 it is not quite the base with its adapter."""
        adapted = self._served
        if not adapted.adapter or self._hardware.dtype != torch.bfloat16:
            yield
            return
        self._switch(Served(absolute(actor)), self.version)
        yield
        base = self._hardware.ranks.on_main_process(lambda: _reloadable(self._model, self._folder / "base"))
        self._switch(replace(adapted, model=base), self.version)

    @contextmanager
    def asleep(self) -> Iterator[None]:
        if not self._config.share_gpus:
            yield
            return
        self._hardware.ranks.wait()
        self._control(lambda replica: replica.call("/sleep?level=1", {}))
        self._asleep = True
        for server in self._servers:
            server.has_room.clear()
        yield
        release_memory()
        self._hardware.ranks.wait()
        for server in self._servers:
            server.has_room.set()
        self._control(lambda replica: replica.call("/wake_up", {}))
        self._asleep, deferred, self._deferred = False, self._deferred, None
        if deferred:
            self._switch(*deferred)

    def seat(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _is_outdated(self, version: int) -> bool:
        """During a sync a server answers 503, and after one it refuses the adapter that was replaced."""
        return version != self.version or not self._open.is_set()

    def _switch(self, served: Served, version: int) -> None:
        earlier, reloads = self._served.adapter_name, not served.adapter or served.model != self._served.model

        async def switch(replica: Replica) -> None:
            if replica.server:
                replica.server.served = served
            if reloads:
                await self._reload(replica, served.model)
            if served.adapter:
                await self._install(replica, served)
            if earlier:
                with suppress(ServerRefused):  # a restarted server never had it
                    await replica.call("/v1/unload_lora_adapter", {"lora_name": earlier})

        with self._paused():
            self._control(switch)
            self._served = served
            self.version = version
        if self._hardware.ranks.is_main_process:  # a request that was on its way may still read the version before
            shutil.rmtree(self._folder / str(self.version - 2), ignore_errors=True)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """No rank samples during the block, and nothing that was cached outlives it."""
        self._open.clear()
        self._hardware.ranks.wait()
        self._control(lambda replica: replica.call("/pause?mode=abort", {}))
        yield
        self._control(self._resume)
        self._open.set()

    async def _resume(self, replica: Replica) -> None:
        if not (await replica.call("/reset_prefix_cache", {}))["success"]:
            raise MachineError(f"vLLM at {replica.url} would not drop its prefix cache; no one else may use the server")
        await replica.call("/update_weight_version", {"new_version": self._stamp})
        await replica.call("/resume", {})

    async def _reload(self, replica: Replica, model: str) -> None:
        await replica.call("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": model}})

    async def _install(self, replica: Replica, served: Served) -> None:
        adapter = {"lora_name": served.adapter_name, "lora_path": str(served.adapter)}
        try:
            await replica.call("/v1/load_lora_adapter", adapter)
        except ServerRefused as error:
            if "already been loaded" not in str(error):  # by a restart, or by a try whose answer was lost
                raise

    def _control(self, action: Callable[[Replica], Coroutine[Any, Any, object]]) -> None:
        run_all(map(action, self._controlled))
        self._hardware.ranks.wait()
