"""The author: a model that gives structured replies, within a budget, and is never asked the same thing twice."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from ...configs.endpoints import AuthorConfig
from ...configs.errors import MachineError, UserError
from ...configs.schema import Recipe
from ..digests import digest
from ..logs.content import Unusable, validated
from ..prompts import prompt
from ..runtime.images.store import store_folder
from ..storage import read_record, write_record
from .openai_api import Completion, OpenAIClient, Refused, RequestFailed, describe_counts

M = TypeVar("M", bound=BaseModel)
_MAX_STARTS = 20
_meter: ContextVar[Counter[str]] = ContextVar("meter")


class BadReply(RequestFailed):
    """No reply could be used, even after repairs."""


class LLMClient:
    def __init__(self, config: AuthorConfig, store: Path) -> None:
        self.config, self._cache, self._client = config, store / "author", OpenAIClient(config)
        self.counts = self._client.counts
        self.counts.update(cached=0, unusable=0, tokens=0)
        self._model, self._takes_schema, self._under_way = config.model, True, 0
        self._reached = False
        self._slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

    def __str__(self) -> str:
        return f"the author's requests: {describe_counts(self.counts)}"

    async def reach(self) -> None:
        """Raises if no server is there, or if it must be told which model to use."""
        if not self._reached:
            self._model, self._reached = await self._client.model(), True

    async def ask(
        self, question: str, shape: type[M], seed: int, check: Callable[[M], object] = lambda _: None, key: str = ""
    ) -> M:
        """A reply of that shape, which `check` may refuse with a ValueError. What is wrong goes back to the author.

        `seed` tells apart askings of one question. It is not sent, since some servers fail on a seeded request.
        A `key` stands for the question in the cache.
        Raises RequestFailed if only this question is lost, and MachineError if no other can be expected to do better.
        """
        config, schema, spent = self.config, _schema(shape), Counter[str]()
        if not self._model:
            await self.reach()
        text = prompt("llm/ask", question=question.encode(errors="replace").decode(), schema=json.dumps(schema))
        key = digest(str(config.url), self._model, config.temperature, key or text, seed)
        kept = self._cache / key[:2] / f"{key}.json"
        with suppress(UserError, KeyError, ValueError, Unusable):
            check(reply := validated(shape, (record := read_record(kept))["reply"]))
            self.counts["cached"] += 1
            _meter.get(spent).update(record.get("cost", {}))
            return reply
        messages = first = [{"role": "user", "content": text}]
        for _ in range(config.repairs + 1):
            completion, tokens = await self._chat(messages, schema)
            choice = completion.choices[0]
            for counter in (spent, _meter.get(Counter())):
                counter.update(requests=1, tokens=tokens)
            written = (choice.message.content or "").rpartition("</think>")[2]
            try:
                if choice.cut:
                    raise ValueError(f"it was cut off at author.max_tokens ({config.max_tokens})")
                reply, value = _read(written, shape)
                check(reply)
            except (ValueError, Unusable) as error:
                self.counts["unusable"] += 1
                problem = str(error)[:500]
                complaint = {"role": "user", "content": prompt("llm/repair", problem=problem)}
                messages = [*first, {"role": "assistant", "content": written[:4000] or "(nothing)"}, complaint]
                continue
            with suppress(OSError):  # a store may be read-only
                write_record(kept, {"reply": value, "cost": spent})
            return reply
        raise BadReply(f"the author gave no usable reply in {config.repairs + 1} tries; the last: {problem}")

    async def _chat(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> tuple[Completion, int]:
        """With the tokens that it cost."""
        config = self.config
        body: dict[str, Any] = {"model": self._model, "messages": messages}
        body |= {"max_tokens": config.max_tokens, "temperature": config.temperature}
        async with self._slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(config.concurrency)):
            if config.token_budget and self.counts["tokens"] >= config.token_budget:
                while self._under_way:  # the error would cancel replies that are paid for
                    await asyncio.sleep(0.05)
                raise MachineError(f"author.token_budget: {self.counts['tokens']:,} tokens are spent; raise it")
            self._under_way += 1
            try:
                completion = await self._send(body, schema)
            finally:
                self._under_way -= 1
            guess = (len(json.dumps(messages)) + len(completion.choices[0].message.content or "")) // 4
            tokens = (completion.usage and completion.usage.total_tokens) or guess
            self.counts["tokens"] += tokens
        return completion, tokens

    async def _send(self, body: dict[str, Any], schema: dict[str, Any]) -> Completion:
        if self._takes_schema:
            with suppress(Refused):  # the prompt has the schema too
                form = {"type": "json_schema", "json_schema": {"name": schema["title"], "schema": schema}}
                return await self._client.chat(**body, response_format=form)
        completion, self._takes_schema = await self._client.chat(**body), False
        return completion


@contextmanager
def metered() -> Iterator[Counter[str]]:
    """Counts the `requests` and `tokens` of the replies that this coroutine uses, even if an earlier command paid."""
    token = _meter.set(spent := Counter(requests=0, tokens=0))
    try:
        yield spent
    finally:
        _meter.reset(token)


@cache
def _schema(shape: type[BaseModel]) -> dict[str, Any]:
    return shape.model_json_schema()


def open_author(recipe: Recipe) -> LLMClient | None:
    return LLMClient(recipe.author, store_folder(recipe.sandbox)) if recipe.author else None


def _read(written: str, shape: type[M]) -> tuple[M, Any]:
    """The first JSON object that has the shape, among any prose and fences."""
    problems: list[Exception] = []
    end = 0
    for start in [match.start() for match in re.finditer(r'\{\s*["}]', written)][:_MAX_STARTS]:
        if start < end:
            continue
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(written, start)
            json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            return validated(shape, value), value
        except Unusable as error:
            problems.append(error)
        except (ValueError, RecursionError) as error:
            problems.append(ValueError(f"it is not valid JSON: {error}"))
            if isinstance(error, json.JSONDecodeError):
                end = error.pos  # an object inside a broken one is no answer
    raise problems[0] if problems else ValueError("it holds no JSON object")
