"""The Policy interface: a conversation in, a reply out, with its tokens when it can give them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from ...envs.seeds import derive_seed
from .calls import CallReader
from .episode import FORCED, Segment, Span
from .messages import Message, Reply, ReplyShape, Sampling
from .sampler import Request, Sampler
from .template import ChatTemplate
from .transcript import Transcript


class Chat(Protocol):
    """One episode's calls of a policy."""

    used_tokens: int
    """The latest context with its reply."""

    @property
    def segments(self) -> tuple[Segment, ...]: ...

    @property
    def call_order(self) -> tuple[int, ...]: ...

    async def reply(self, messages: Sequence[Message], shape: ReplyShape) -> Reply | None:
        """None if the context is full."""


class Policy(Protocol):
    max_context_tokens: int

    def open(self, sampling: Sampling, seed: int) -> Chat: ...

    def seat(self) -> AbstractContextManager[None]:
        """Held by each caller while it has work."""


class TokenPolicy:
    """A sampler and a chat template."""

    def __init__(self, sampler: Sampler, template: ChatTemplate, max_context_tokens: int) -> None:
        self.sampler, self.template, self.max_context_tokens = sampler, template, max_context_tokens

    def open(self, sampling: Sampling, seed: int) -> Chat:
        return _TokenChat(self, sampling, seed)

    def seat(self) -> AbstractContextManager[None]:
        return self.sampler.seat()


class _TokenChat:
    def __init__(self, policy: TokenPolicy, sampling: Sampling, seed: int) -> None:
        self._policy, self._template, self._sampling, self._seed = policy, policy.template, sampling, seed
        self._transcript = Transcript(policy.template)
        self._requests = self.used_tokens = 0
        self._forced = iter(sampling.forced)

    @property
    def segments(self) -> tuple[Segment, ...]:
        return self._transcript.segments

    @property
    def call_order(self) -> tuple[int, ...]:
        return self._transcript.call_order

    async def reply(self, messages: Sequence[Message], shape: ReplyShape) -> Reply | None:
        template = self._template
        rendered = template.render(messages, shape.tools) + shape.opening
        context = self._transcript.context(rendered)
        ids = _ids(context)
        room = min(shape.max_tokens, self._policy.max_context_tokens - len(ids))
        if room < shape.min_tokens:
            return None
        stop_ids, opened = template.stop_ids(shape), template.channels.is_open(rendered)
        budget = shape.max_thinking_tokens or template.config.max_thinking_tokens or room
        if forced := list(next(self._forced, ())[:room]):
            spans = [_forced(forced)]
            if forced[-1] not in stop_ids and len(forced) < room:
                reasoning_on = template.channels.is_reasoning(template.decode(forced), opened)
                spans += await self._within_budget(ids + forced, room - len(forced), budget, stop_ids, reasoning_on)
        else:
            spans = await self._within_budget(ids, room, budget, stop_ids, opened)

        tokens = _ids(spans)
        self.used_tokens = len(ids) + len(tokens)
        ended = tokens[-1] in template.end_ids
        written = template.decode(tokens[:-1]) if ended else template.decode(tokens) + shape.closing
        reasoning, answer = template.channels.split(shape.opening + written, opened)
        text, calls = CallReader(template, shape.tools).read(answer, self._requests) if shape.tools else (answer, ())
        reply = Reply(text, tokens[-1] not in stop_ids, reasoning, calls, len(tokens))
        respelled = template.written([Message("user", "x"), reply.message], shape.tools) if calls else None
        self._transcript.add(rendered, context, spans, respelled)
        return reply

    async def _within_budget(
        self, ids: list[int], room: int, budget: int, stop_ids: frozenset[int], opened: bool
    ) -> list[Span]:
        """Reasoning that is still going on at its budget is closed, and the answer follows."""
        template = self._template
        spans = [await self._sample(ids, min(room, budget), stop_ids)]
        tokens = _ids(spans)
        if tokens[-1] in stop_ids:
            return spans
        inserted = []
        if template.channels.is_reasoning(template.decode(tokens), opened):
            inserted = template.encode(template.channels.resume, "inserted")
        tokens += _ids(inserted)
        if len(tokens) >= room:
            return spans
        return [*spans, *inserted, await self._sample(ids + tokens, room - len(tokens), stop_ids)]

    async def _sample(self, ids: list[int], room: int, stop_ids: frozenset[int]) -> Span:
        self._requests += 1
        seed, sampling = derive_seed(self._seed, self._requests), self._sampling
        request = Request(ids, room, stop_ids, sampling.temperature, sampling.top_p, seed, self._seed)
        return await self._policy.sampler.sample(request)


def _ids(spans: Sequence[Span]) -> list[int]:
    return np.concatenate([span.ids for span in spans]).tolist() if spans else []


def _forced(ids: list[int]) -> Span:
    return Span("reply", np.array(ids, np.int32), np.zeros(len(ids), np.float32), np.full(len(ids), FORCED, np.int32))
