"""The one client for OpenAI-compatible endpoints."""

import asyncio
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import httpx

from ...configs.endpoints import EndpointConfig
from ...configs.errors import MachineError, UserError, suggest
from .completions import Completion as Completion
from .completions import Fault, read_completion

T = TypeVar("T")
_log = logging.getLogger(__name__)
_MAX_WAIT_S = 60.0
_SLOW = "no whole reply in time"
# Fields that some models refuse. Of top_p and temperature, some take either but not both.
_ADAPTABLE = ("top_p", "temperature", "seed", "chat_template_kwargs", "thinking_token_budget", "max_tokens")
_certificates = cache(httpx.create_ssl_context)


class Unreachable(MachineError):
    pass


class RequestFailed(MachineError):
    """This request failed for good, but others may still succeed."""


class Refused(RequestFailed):
    """The server does not take the request as it is."""


class ContextFull(RequestFailed):
    pass


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())


class OpenAIClient:
    def __init__(self, endpoint: EndpointConfig) -> None:
        self.endpoint = endpoint
        self.counts = Counter({"answered": 0, "rate_limited": 0, "retried": 0, "failed": 0})
        self._unsupported: set[str] = set()

    async def chat(self, **body: Any) -> Completion:
        """Raises RequestFailed, or MachineError if no request can be expected to succeed."""
        body = json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace"))  # half a character cannot go
        while True:
            sent = {name: value for name, value in body.items() if name not in self._unsupported}
            if "max_tokens" in body.keys() - sent.keys():
                sent["max_completion_tokens"] = body["max_tokens"]
            try:
                return await self._retry({"model": self.endpoint.model, **sent}, read_completion)
            except Fault as fault:
                if not (field := fault.unsupported([name for name in _ADAPTABLE if name in sent])):
                    raise self._failure(fault) from None
                if field not in (*self._unsupported, "max_tokens"):
                    _log.warning("%s does not take %s=%s, so it is left out", self.endpoint.url, field, sent[field])
                self._unsupported.add(field)

    async def model(self) -> str:
        """The model that the recipe names, or else the only one that is served."""
        endpoint = self.endpoint
        client = OpenAIClient(endpoint.model_copy(update={"retries": min(endpoint.retries, 2)}))
        try:
            names = await client._retry(None, lambda listing: [str(model["id"]) for model in listing["data"]])
        except Fault as fault:
            if isinstance(error := client._failure(fault), Unreachable) or not endpoint.model:
                raise error from None
            return endpoint.model  # not every server lists its models
        if endpoint.model or len(names) == 1:
            return endpoint.model or names[0]
        raise UserError(f"{endpoint.KEY}.model: {endpoint.url} serves {len(names)} models; {suggest('', names[:20])}")

    async def _retry(self, body: dict[str, Any] | None, read: Callable[[Any], T]) -> T:
        """The library's own retries are off, since they would not see a fault inside a reply."""
        attempt = 0
        while True:
            try:
                result = await self._send(body, read)
            except Fault as fault:
                self.counts["rate_limited"] += fault.status == 429
                if not fault.passing or attempt == self.endpoint.retries:
                    raise
                await asyncio.sleep(min(0.5 * 2**attempt if fault.wait_s is None else fault.wait_s, _MAX_WAIT_S))
                attempt += 1
                self.counts["retried"] += 1
            else:
                self.counts["answered"] += 1
                return result

    async def _send(self, body: dict[str, Any] | None, read: Callable[[Any], T]) -> T:
        """Asks for a completion, or without a body for the list of models."""
        import openai  # slow to import

        endpoint, key = self.endpoint, os.environ.get(self.endpoint.api_key_env, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"${endpoint.api_key_env} has a character that no API key has; set it again")
        # A client for each request, since its connections belong to one event loop and we have several.
        client = openai.AsyncOpenAI(
            base_url=str(endpoint.url),
            api_key=key or "none",  # or the library would send $OPENAI_API_KEY to a server that it is not meant for
            timeout=endpoint.timeout_s,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(verify=_certificates()),
        )
        options: openai.RequestOptions = {} if key else {"headers": {"Authorization": openai.omit}}
        try:
            async with client, asyncio.timeout(endpoint.timeout_s):  # the library's own is for each read
                if body:
                    text = await client.post("chat/completions", body=body, cast_to=str, options=options)
                else:
                    text = await client.get("models", cast_to=str, options=options)
            return read(json.loads(_without(key, text)))
        except openai.APIStatusError as error:
            asked = error.response.headers.get("retry-after", "")
            wait_s = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else None
            status = error.status_code
            raise Fault(f"HTTP {status}", status, _without(key, error.response.text), wait_s) from None
        except (TimeoutError, openai.APITimeoutError):
            raise Fault(_SLOW) from None
        except openai.APIConnectionError as error:
            raise Fault(type(error.__cause__).__name__) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Fault("a reply that is not in OpenAI's format") from None

    def _failure(self, fault: Fault) -> MachineError:
        own = self.endpoint.KEY
        load, length = ("rollout", "rollout.max_reply_tokens") if own == "endpoint" else (own, f"{own}.max_tokens")
        if fault.context_full:
            fix = f"lower {length}, or serve a longer context"
        elif fault.withheld:
            fix = "the provider objects to the text of this request"
        elif fault.status == 429 and not fault.hopeless:
            fix = f"lower {load}.concurrency or raise {own}.retries"
        elif fault.problem == _SLOW:
            fix = f"raise {own}.timeout_s or lower {load}.concurrency"
        elif fault.status >= 500:
            fix = f"try again later, or raise {own}.retries"
        elif re.search(r"max_\w*tokens", fault.said):
            fix = f"lower {length}"
        elif "temperature" in fault.said:
            fix = f"change {'eval' if own == 'endpoint' else own}.temperature, or the stage's"
        else:
            fix = f"check {own}.url, {own}.model and ${self.endpoint.api_key_env}"
        message = f"{self.endpoint.url} failed with {fault.problem}; {fix}"
        message += f". It said: {fault.said[:300]}" if fault.said else ""
        if fault.context_full:
            return ContextFull(message)
        self.counts["failed"] += 1
        if fault.problem == "ConnectError":
            return Unreachable(message)
        if fault.hopeless or (not self.counts["answered"] and self.counts["failed"] > 8 and not fault.withheld):
            return MachineError(message)
        return (Refused if fault.status in (400, 422) and not fault.withheld else RequestFailed)(message)


def _without(key: str, text: str) -> str:
    """A server may echo the key. A short one is a local server's placeholder, and may be any ordinary word."""
    return text.replace(key, "***") if len(key) >= 8 else text
