"""The peer's sampler: transformers' batched `generate`, once a turn, over all the episodes that are still going.

GRPOTrainer's own call of `generate` reads every prompt whole and casts fp32 weights at every token. This one has a copy
of the weights in the compute precision, and hands `generate` a cache, so that no prefix is read twice.
"""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import ContinuousBatchingConfig, DynamicCache, GenerationConfig, PreTrainedModel

from termrise.training.models.hardware import release_threads
from termrise.training.models.weights import Weights
from termrise.training.prefixes import shared_length
from termrise.training.rollout.episode import Span
from termrise.training.rollout.sampler import Request

_THREAD = ThreadPoolExecutor(1, "generate")
_PREFILL_ROWS = 8
_MOST_PADDING = 256  # tokens; prompts with examples and prompts without go to separate calls

Ids = tuple[int, ...]


class GenerateSampler:
    """The requests of one turn share their temperature and stop tokens. It gives no log-probs: TRL uses its own."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model.eval().requires_grad_(False)
        model.generation_config = GenerationConfig()  # or the checkpoint's own settings would fill the gaps in ours
        self.version = self._seats = 0
        self._waiting: list[tuple[Request, asyncio.Future[Span]]] = []
        self._known: dict[Ids, tuple[np.ndarray, Tensor]] = {}
        """Sequences, with their keys and values as [tokens, layers, 2, heads, size]."""

    async def sample(self, request: Request) -> Span:
        self._waiting.append((request, result := asyncio.get_running_loop().create_future()))
        self._start_if_all_wait()
        return await result

    def load(self, weights: Weights, version: int) -> None:
        own = dict(self._model.named_parameters())
        for name, tensor in weights.tensors():
            own[name].copy_(tensor)
        self._known = {}
        self.version = version

    def asleep(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def seat(self) -> Iterator[None]:
        self._seats += 1
        try:
            yield
        finally:
            self._seats -= 1
            self._start_if_all_wait()

    def _start_if_all_wait(self) -> None:
        if not self._waiting or len(self._waiting) < self._seats:
            return
        (requests, results), self._waiting = zip(*self._waiting, strict=True), []

        def answer(work: asyncio.Future[list[list[int]]]) -> None:
            for index, result in enumerate(results):
                if result.done():
                    continue
                if error := work.exception():
                    result.set_exception(error)
                else:
                    result.set_result(Span("reply", np.array(work.result()[index], np.int32)))

        asyncio.get_running_loop().run_in_executor(_THREAD, self.replies, requests).add_done_callback(answer)

    @torch.inference_mode()
    def replies(self, requests: Sequence[Request]) -> list[list[int]]:
        due = sorted(range(len(requests)), key=lambda index: len(requests[index].ids))
        replies: dict[int, list[int]] = {}
        latest: dict[Ids, tuple[np.ndarray, Tensor]] = {}
        while due:
            longest = len(requests[due[0]].ids) + _MOST_PADDING
            batch = [index for index in due if len(requests[index].ids) <= longest]
            due = due[len(batch) :]
            for index, (reply, states) in zip(batch, self._generate([requests[i] for i in batch]), strict=True):
                replies[index], ids = reply, (*requests[index].ids, *reply[:-1])
                latest[ids] = np.array(ids), states
        self._known = latest
        release_threads()
        return [replies[index] for index in range(len(requests))]

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], Tensor]]:
        """Each reply, and the states of all that came before its last token."""
        starts = [tuple(request.ids[:-1]) for request in requests]
        self._read([min(starts)[: shared_length(np.array(min(starts)), np.array(max(starts)))]])
        self._read(starts)
        device = self._model.device
        ids, mask = _padded([request.ids for request in requests], "left")
        cache = _cache([self._known[start][1] for start in starts])
        settings = _settings(requests)
        written = self._model.generate(
            ids.to(device), attention_mask=mask.to(device), past_key_values=cache, generation_config=settings
        )
        width = ids.shape[1]
        for request, row, states in zip(requests, written[:, width:].tolist(), _states(cache), strict=True):
            end = next((place + 1 for place, token in enumerate(row) if token in request.stop_ids), len(row))
            reply = row[: min(end, request.max_tokens)]
            yield reply, states[width - len(request.ids) : width + len(reply) - 1]

    def _read(self, sequences: Sequence[Ids]) -> None:
        """Computes what is not known yet of each one's states."""
        work = []
        for ids in dict.fromkeys(filter(None, sequences)):
            array = np.array(ids)
            matches = (states[: shared_length(array, other)] for other, states in self._known.values())
            past = max(matches, key=len, default=None)
            if past is not None and len(past) == len(ids):
                self._known[ids] = array, past
            else:
                work.append((ids, past, 0 if past is None else len(past)))
        work.sort(key=lambda item: len(item[0]) - item[2])
        for start in range(0, len(work), _PREFILL_ROWS):
            rows = work[start : start + _PREFILL_ROWS]
            new, new_mask = _padded([ids[done:] for ids, _, done in rows], "right")
            _, old_mask = _padded([ids[:done] for ids, _, done in rows], "left")
            width, mask = old_mask.shape[1], torch.cat([old_mask, new_mask], 1).to(self._model.device)
            cache = _cache([past for _, past, _ in rows]) if width else DynamicCache()
            self._model.base_model(
                input_ids=new.to(mask.device),
                attention_mask=mask,
                position_ids=(mask.cumsum(1) - 1)[:, width:],
                past_key_values=cache,
                use_cache=True,
            )
            for (ids, _, done), states in zip(rows, _states(cache), strict=True):
                self._known[ids] = np.array(ids), states[width - done : width - done + len(ids)]


class ContinuousSampler(GenerateSampler):
    """transformers' continuous batching, which is TRL's `use_transformers_continuous_batching`, with prefix sharing."""

    def replies(self, requests: Sequence[Request]) -> list[list[int]]:
        settings = _settings(requests)
        batching = ContinuousBatchingConfig(page_size=32, num_blocks=1024, max_batch_tokens=512)
        outputs = self._model.generate_batch([r.ids for r in requests], settings, batching, progress_bar=False)
        release_threads()
        return [output.generated_tokens[: r.max_tokens] for r, output in zip(requests, outputs.values(), strict=True)]


def _padded(rows: Sequence[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
    """Ids and their mask, each [rows, longest]."""
    ids = pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, -1, side)
    return ids.clamp(min=0), (ids >= 0).long()


def _cache(rows: Sequence[Tensor]) -> DynamicCache:
    """Each row's states, padded on the left."""
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(pad_sequence(list(rows), True, 0, "left").permute(2, 3, 0, 4, 1, 5)):
        cache.update(keys, values, layer)
    return cache


def _states(cache: DynamicCache) -> Tensor:
    """[rows, tokens, layers, 2, heads, size]"""
    parts = [part.transpose(1, 2) for layer in cache.layers for part in (layer.keys, layer.values)]
    return torch.stack(parts, 2).unflatten(2, (-1, 2))


def _settings(requests: Sequence[Request]) -> GenerationConfig:
    return GenerationConfig(
        do_sample=True,
        temperature=requests[0].temperature,
        top_p=requests[0].top_p,
        top_k=0,
        max_new_tokens=max(request.max_tokens for request in requests),
        eos_token_id=sorted(requests[0].stop_ids) or None,
        pad_token_id=0,
    )
