"""The one client for OpenAI-compatible endpoints."""

import asyncio
import os

import httpx

from ...configs.errors import MachineError
from ...configs.schema import Endpoint

_MAX_WAIT_S = 60.0


async def complete(endpoint: Endpoint, prompt: str, max_tokens: int, temperature: float, seed: int) -> str:
    """The endpoint's reply to one user message."""
    key = os.environ.get(endpoint.api_key_env, "").strip()
    body = {
        "model": endpoint.model,
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "temperature": temperature,
        "seed": seed,
    }
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with httpx.AsyncClient(headers=headers, timeout=endpoint.timeout_s) as client:
        for attempt in range(endpoint.retries + 1):
            wait_s = 0.5 * 2**attempt
            try:
                response = await client.post(f"{str(endpoint.url).rstrip('/')}/chat/completions", json=body)
                if response.is_success:
                    return str(response.json()["choices"][0]["message"]["content"] or "")
                problem = f"HTTP {response.status_code}"
                if response.status_code < 500 and response.status_code not in (408, 429):
                    break
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait_s = float(asked)
            except httpx.HTTPError as error:
                problem = type(error).__name__
            except (ValueError, LookupError, TypeError):
                problem = "a reply that is not a chat completion"
            if attempt < endpoint.retries:
                await asyncio.sleep(min(wait_s, _MAX_WAIT_S))
    raise MachineError(
        f"{endpoint.url} failed with {problem}; check endpoint.url, endpoint.model and ${endpoint.api_key_env}"
    )
