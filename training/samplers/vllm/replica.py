"""Calls to one vLLM server, with retries."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import httpx

from ....configs.errors import MachineError
from ....configs.scale import VllmConfig
from .server import Server, memory_advice

_certificates = cache(httpx.create_ssl_context)


class ServerRefused(MachineError):
    """The server understood the request, and would answer the same again."""

    def __init__(self, url: str, path: str, response: httpx.Response) -> None:
        super().__init__(f"vLLM at {url} refused {path} with HTTP {response.status_code}: {response.text[:300]}")
        self.status = response.status_code


class Replica:
    """`server` is there on the rank that started it. `stamp` is what this run marks a user's server with."""

    def __init__(self, url: str, config: VllmConfig, server: Server | None = None) -> None:
        self.url, self.server = url.rstrip("/").removesuffix("/v1"), server
        self.stamp: str | None = None
        self.key = os.environ.get(config.api_key_env) if config.urls else None
        self._config = config

    async def call(
        self, path: str, body: dict[str, Any] | None = None, outdated: Callable[[], bool] = lambda: False
    ) -> Any:
        """A POST if there is a body. A server of ours is waited for while it starts or restarts.

        A call that fails, and is `outdated` by then, gives None.
        """
        failures, deadline = 0, None
        while True:
            try:
                if failures and self.stamp:
                    await self._check_stamp()
                return await self._once(path, body)
            except (httpx.HTTPError, ServerRefused) as error:
                if outdated():
                    return None
                if isinstance(error, ServerRefused):
                    raise
                cause = f"{type(error).__name__} {error}".strip()
                starting = isinstance(error, httpx.ConnectError) and not self._config.urls
            if self.server and self.server.failure:
                raise MachineError(f"vLLM at {self.url} {self.server.failure}")
            failures += not starting
            deadline = deadline or time.monotonic() + self._config.start_timeout_s
            if failures > self._config.retries or (starting and time.monotonic() > deadline):
                log = f"; its log is {self.server.log}" if self.server else ""
                key = "vllm.start_timeout_s" if starting else "vllm.retries"
                cause += log + memory_advice(cause)
                raise MachineError(f"vLLM at {self.url} does not answer {path} within {key}: {cause}")
            await asyncio.sleep(0.5 if starting else min(30, 2**failures / 4))
            if outdated():
                return None

    async def _once(self, path: str, body: dict[str, Any] | None) -> Any:
        # A connection for each call: vLLM drops idle ones, and calls come from two threads' event loops.
        async with httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else None,
            timeout=httpx.Timeout(self._config.request_timeout_s, connect=30),
            verify=_certificates(),
            trust_env=False,
        ) as client:
            response = await client.request("GET" if body is None else "POST", self.url + path, json=body)
        if self.server:
            self.server.has_answered = True
        if response.status_code >= 500 or response.status_code == 429:
            raise httpx.HTTPError(f"{response.status_code} {response.text[:300]}")
        if not response.is_success:
            raise ServerRefused(self.url, path, response)
        return response.json() if "json" in response.headers.get("content-type", "") else None

    async def _check_stamp(self) -> None:
        if (await self._once("/weight_info", None))["weight_version"] != self.stamp:
            raise MachineError(f"vLLM at {self.url} was restarted and lost the run's weights; run the command again")
