"""The in-process sampler: continuous batching over its own copy of the weights."""

import asyncio
import random
import threading
from bisect import bisect
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from ..models.architecture import has_plain_attention, output_logits
from ..models.hardware import release_threads
from ..models.scoring import chunks
from ..models.weights import Weights
from ..prefixes import shared_length
from ..rollout.episode import Span
from ..rollout.sampler import Request
from .decoders import PrefixDecoder, SeparateDecoder, TokenSequence

# Always the same thread, because each thread that runs torch starts its own team of workers.
_MODEL_THREAD = ThreadPoolExecutor(1, "sampler")


@dataclass(eq=False)
class _Running:
    request: Request
    result: asyncio.Future[Span]
    prompt: NDArray[np.int32]
    sequence: TokenSequence
    rng: random.Random
    logprobs: list[float] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    cached_version: int = -1
    finished: bool = False


def _in_order(requests: list[_Running]) -> list[_Running]:
    """Neighbours in this order share the longest prefixes."""
    return sorted(requests, key=lambda running: running.request.ids)


def _slots(requests: list[_Running]) -> int:
    """The most cache that the requests can come to need between them."""
    total, previous = 0, np.zeros(0, np.int32)
    for running in _in_order(requests):
        prompt = running.prompt
        total += len(prompt) - shared_length(prompt, previous) + running.request.max_tokens
        previous = prompt
    return total


class InProcessSampler:
    """Takes `model` for its own. In `lockstep` a step waits for every seated caller, so timing changes no batch."""

    def __init__(self, model: PreTrainedModel, cache_tokens: int, lockstep: bool, fp32_head: bool = False) -> None:
        self._cache_tokens, self._lockstep, self._fp32_head = cache_tokens, lockstep, fp32_head
        self._take(model)
        self.version = 0
        self._stepping = threading.Lock()
        self._seats = 0
        self._waiting: list[_Running] = []
        self._active: list[_Running] = []
        self._changed = asyncio.Event()
        self._server: asyncio.Task[None] | None = None

    async def sample(self, request: Request) -> Span:
        ids, result = request.ids, asyncio.get_running_loop().create_future()
        running = _Running(
            request, result, np.array(ids, np.int32), TokenSequence(list(ids)), random.Random(request.seed)
        )
        if (needed := _slots([running])) > self._cache_tokens:
            raise ValueError(f"a request of {needed} tokens cannot fit a cache of {self._cache_tokens}")
        self._waiting.append(running)
        self._changed.set()
        if self._server is None or self._server.done():
            self._changed = asyncio.Event()
            self._server = asyncio.create_task(self._serve())
        return await result

    def load(self, weights: Weights, version: int) -> None:
        with self._stepping:
            self._copy(weights)
            self._decoder.clear()
            self.version = version

    def as_saved(self, actor: str) -> AbstractContextManager[None]:
        return nullcontext()

    def asleep(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def seat(self) -> Iterator[None]:
        if self._lockstep and not self._seats:
            # What an earlier batch cached was rounded in that batch's company, which a resumed run would not have.
            with self._stepping:
                self._decoder.clear()
        self._seats += 1
        try:
            yield
        finally:
            self._seats -= 1
            self._changed.set()

    def _take(self, model: PreTrainedModel) -> None:
        self._model = model.eval().requires_grad_(False)
        shared = has_plain_attention(model)
        self._decoder = PrefixDecoder(model, self._cache_tokens) if shared else SeparateDecoder(model)

    def _copy(self, weights: Weights) -> None:
        own = dict(self._model.named_parameters())
        for name, tensor in weights.tensors():
            own[name].copy_(tensor)

    async def _serve(self) -> None:
        try:
            while self._waiting or self._active:
                if self._lockstep and len(self._waiting) + len(self._active) < self._seats:
                    self._changed.clear()
                    await self._changed.wait()
                    continue
                self._admit()
                await asyncio.get_running_loop().run_in_executor(_MODEL_THREAD, self._step)
                for running in self._active:
                    if running.finished and not running.result.done():
                        running.result.set_result(self._reply(running))
                self._active = [running for running in self._active if not running.result.done()]
        except Exception as error:  # every caller must hear of it, or it would wait for ever
            for running in self._waiting + self._active:
                if not running.result.done():
                    running.result.set_exception(error)
            self._waiting, self._active = [], []
            self._decoder.clear()
        _MODEL_THREAD.submit(release_threads)

    def _admit(self) -> None:
        """Takes waiting requests for as long as each one's longest reply is sure to fit the cache."""
        if self._lockstep:
            self._waiting.sort(key=lambda running: running.request.seed)
        if self._waiting:
            counts = range(1, len(self._waiting) + 1)
            fit = bisect(counts, self._cache_tokens, key=lambda count: _slots(self._active + self._waiting[:count]))
            self._active, self._waiting = _in_order(self._active + self._waiting[:fit]), self._waiting[fit:]

    def _step(self) -> None:
        with self._stepping, torch.inference_mode():
            for running in self._active:
                if running.cached_version != self.version:
                    running.sequence, running.cached_version = TokenSequence(running.sequence.ids), self.version
            self._advance()

    def _advance(self) -> None:
        indices, hidden = self._decoder.advance([running.sequence for running in self._active])
        ready = [self._active[index] for index in indices]
        if not ready:
            return
        settings = [(running.request.temperature, running.request.top_p, running.rng.random()) for running in ready]
        table = torch.tensor(settings, device=hidden.device)
        logits = partial(output_logits, self._model, fp32_head=self._fp32_head)
        chosen = [choose(logits(hidden[rows]), *table[rows].T) for rows in chunks(hidden)]
        tokens, logprobs = map(torch.cat, zip(*chosen, strict=True))
        for running, token, logprob in zip(ready, tokens.tolist(), logprobs.tolist(), strict=True):
            running.sequence.ids.append(token)
            running.logprobs.append(logprob)
            running.versions.append(self.version)
            running.finished = token in running.request.stop_ids or len(running.logprobs) == running.request.max_tokens

    def _reply(self, running: _Running) -> Span:
        ids = np.array(running.sequence.ids[len(running.request.ids) :], np.int32)
        return Span("reply", ids, np.array(running.logprobs, np.float32), np.array(running.versions, np.int32))


def choose(logits: Tensor, temperature: Tensor, top_p: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Samples by inverting the distribution, so a row's token depends on its own random number alone.

    logits [rows, vocabulary]; the others [rows]. Returns the tokens and their log-probs, each [rows].
    """
    probs = (logits / temperature[:, None]).softmax(-1)
    if (top_p < 1).any():
        probs = probs.masked_fill_(probs < _least_kept(probs, top_p), 0)
    cumulative = probs.cumsum(-1)
    total = cumulative[:, -1:]
    tokens = torch.searchsorted(cumulative, uniform.clamp(1e-12, 1)[:, None] * total).clamp(max=probs.shape[1] - 1)
    return tokens[:, 0], (probs.gather(-1, tokens) / total).log()[:, 0]


def _least_kept(probs: Tensor, top_p: Tensor) -> Tensor:
    """probs [rows, vocabulary], top_p [rows] -> the smallest probability in each row's nucleus, [rows, 1]"""
    if not probs.is_cpu:
        rising = probs.sort().values
        dropped = torch.searchsorted(rising.cumsum(-1), 1 - top_p[:, None], right=True)
        return rising.gather(-1, dropped.clamp(max=probs.shape[1] - 1))
    least = []
    for row, share in zip(probs.numpy(), top_p.tolist(), strict=True):
        # Most of the vocabulary is so unlikely that all of it together is dropped, and so needs no sorting.
        falling = np.sort(row[row >= min((1 - share) / len(row), row.max())])[::-1]
        kept = np.searchsorted(falling.cumsum(dtype=np.float64), share)
        least.append(falling[min(kept, len(falling) - 1)] if share < 1 else 0)
    return probs.new_tensor(least)[:, None]
