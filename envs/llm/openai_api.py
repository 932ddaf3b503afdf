"""The one client for OpenAI-compatible endpoints."""

import asyncio
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, Field

from ...configs.endpoints import EndpointConfig
from ...configs.errors import MachineError, UserError, suggest

T = TypeVar("T")
_MAX_WAIT_S = 60.0
_SLOW = "no whole reply in time"
_TOO_LONG = re.compile(r"context[ _](length|window|size)|maximum context|prompt is too long|max_model_len", re.I)
_certificates = cache(httpx.create_ssl_context)


class Unreachable(MachineError):
    pass


class RequestFailed(MachineError):
    """This request failed for good, but others may still succeed."""


class Refused(RequestFailed):
    """The server does not take the request as it is."""


class ContextFull(RequestFailed):
    pass


class _Function(BaseModel):
    name: str
    arguments: Any = ""


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


class _Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    total_tokens: int | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())


class OpenAIClient:
    def __init__(self, endpoint: EndpointConfig) -> None:
        self.endpoint = endpoint
        self.counts = Counter({"answered": 0, "rate_limited": 0, "retried": 0, "failed": 0})

    async def chat(self, **body: Any) -> Completion:
        return await self._call("chat/completions", {"model": self.endpoint.model, **body}, Completion.model_validate)

    async def model(self) -> str:
        """The model that the recipe names, or else the only one that is served."""
        endpoint = self.endpoint
        client = OpenAIClient(endpoint.model_copy(update={"retries": min(endpoint.retries, 2)}))
        try:
            names = await client._call("models", None, lambda listing: [str(model["id"]) for model in listing["data"]])
        except MachineError as error:
            if not endpoint.model or isinstance(error, Unreachable):
                raise
            return endpoint.model  # not every server lists its models
        if endpoint.model or len(names) == 1:
            return endpoint.model or names[0]
        raise UserError(f"{endpoint.KEY}.model: {endpoint.url} serves {len(names)} models; {suggest('', names[:20])}")

    async def _call(self, path: str, body: dict[str, Any] | None, read: Callable[[Any], T]) -> T:
        """Raises RequestFailed, or MachineError if no request can be expected to succeed."""
        endpoint, url = self.endpoint, f"{str(self.endpoint.url).rstrip('/')}/{path}"
        key = os.environ.get(endpoint.api_key_env, "").strip()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        async with httpx.AsyncClient(headers=headers, timeout=endpoint.timeout_s, verify=_certificates()) as client:
            for attempt in range(endpoint.retries + 1):
                self.counts["retried"] += bool(attempt)
                wait_s, status, said = 0.5 * 2**attempt, 0, ""
                try:
                    async with asyncio.timeout(endpoint.timeout_s):  # httpx's own is for each read
                        response = await (client.post(url, content=json.dumps(body)) if body else client.get(url))
                    if response.is_success:
                        result = read(json.loads(_without(key, response.text)))
                        self.counts["answered"] += 1
                        return result
                    status, said = response.status_code, _without(key, response.text)
                    problem = f"HTTP {status}"
                    self.counts["rate_limited"] += status == 429
                    if status < 500 and status not in (408, 429):
                        break
                    if re.fullmatch(r"\d+(\.\d+)?", asked := response.headers.get("retry-after", "")):
                        wait_s = float(asked)
                except (TimeoutError, httpx.ReadTimeout):
                    problem = _SLOW
                except httpx.HTTPError as error:
                    problem = type(error).__name__
                except (ValueError, LookupError, TypeError, RecursionError):
                    problem = "a reply that is not in OpenAI's format"
                if attempt < endpoint.retries:
                    await asyncio.sleep(min(wait_s, _MAX_WAIT_S))
        own = endpoint.KEY
        load, length = ("rollout", "rollout.max_reply_tokens") if own == "endpoint" else (own, f"{own}.max_tokens")
        fix = f"check {own}.url, {own}.model and ${endpoint.api_key_env}"
        fix = f"lower {load}.concurrency or raise {own}.retries" if status == 429 else fix
        fix = f"raise {own}.timeout_s or lower {load}.concurrency" if problem == _SLOW else fix
        too_long = status in (400, 413) and _TOO_LONG.search(said)
        fix = f"lower {length}, or serve a longer context" if too_long else fix
        message = f"{endpoint.url} failed with {problem}; {fix}" + (f". It said: {said[:300]}" if said else "")
        if too_long:
            raise ContextFull(message)
        self.counts["failed"] += 1
        if problem == "ConnectError":
            raise Unreachable(message)
        hopeless = status in (401, 402, 403, 404)
        hopeless |= not self.counts["answered"] and self.counts["failed"] > 8
        raise (MachineError if hopeless else Refused if status in (400, 422) else RequestFailed)(message)


def _without(key: str, text: str) -> str:
    """A server may echo the key. A short one is a local server's placeholder, and may be any ordinary word."""
    return text.replace(key, "***") if len(key) >= 8 else text
