"""A policy behind an OpenAI-compatible endpoint. It gives no tokens, so it can teach or be scored, but not trained."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from ...configs.endpoints import EndpointConfig
from ...configs.schema import RolloutConfig
from ...envs.llm.openai_api import Completion, ContextFull, OpenAIClient
from .episode import Segment
from .messages import Message, Reply, ReplyShape, Sampling, ToolCall, split_reasoning
from .policy import Chat
from .template import template_options


class EndpointPolicy:
    def __init__(self, endpoint: EndpointConfig, config: RolloutConfig) -> None:
        self.client, self.config, self.max_context_tokens = OpenAIClient(endpoint), config, config.max_context_tokens

    def open(self, sampling: Sampling, seed: int) -> Chat:
        return _EndpointChat(self.client, self.config, sampling)

    def seat(self) -> AbstractContextManager[None]:
        return nullcontext()


class _EndpointChat:
    segments: tuple[Segment, ...] = ()

    def __init__(self, client: OpenAIClient, config: RolloutConfig, sampling: Sampling) -> None:
        self._client, self._config, self._sampling = client, config, sampling
        self._requests = self.used_tokens = 0

    async def reply(self, messages: Sequence[Message], shape: ReplyShape) -> Reply | None:
        config = self._config
        if not config.summarise and self.used_tokens >= config.max_context_tokens:
            return None
        # Only what the recipe asks for, since a server may refuse a field that it does not know.
        asked = {
            "tools": shape.tools,
            "top_p": self._sampling.top_p < 1 and self._sampling.top_p,
            "chat_template_kwargs": template_options(config),
            "thinking_token_budget": config.max_thinking_tokens,
        }
        try:
            completion = await self._client.chat(
                messages=[self._entry(message) for message in messages],
                max_tokens=shape.max_tokens,
                temperature=self._sampling.temperature,
                **{name: value for name, value in asked.items() if value},
            )
        except ContextFull:
            if not self._requests:  # the limits do not suit the server, and the model never had a turn
                raise
            return None
        self._requests += 1
        self.used_tokens = (completion.usage and completion.usage.total_tokens) or 0
        reply = self._read(completion)
        if shape.opening not in reply.text:  # a chat endpoint cannot be given the start of its reply
            line = reply.text.strip().partition("\n")[0]
            return replace(reply, text=f"{shape.opening}{line}\n{shape.closing}")
        return reply

    def _entry(self, message: Message) -> dict[str, Any]:
        content = f"{message.text}\n{message.aid}" if message.aid else message.text
        entry = message.as_json(content, [(call, json.dumps(call.arguments)) for call in message.calls])
        kept = message.reasoning and self._config.thinking == "keep"
        return entry | ({"reasoning_content": message.reasoning} if kept else {})

    def _read(self, completion: Completion) -> Reply:
        message, cut = completion.choices[0].message, completion.choices[0].finish_reason == "length"
        inline, text = split_reasoning(message.content or "")  # a server without a reasoning parser leaves it there
        calls = []
        for index, call in enumerate(() if cut else message.tool_calls or ()):
            given, arguments = call.function.arguments, {}
            with suppress(ValueError, TypeError, RecursionError):  # the protocol complains of what is missing
                arguments = {**(json.loads(given) if isinstance(given, str) else given)}
            calls.append(ToolCall(call.function.name, arguments, call.id or f"c{self._requests:05}{index:03}"))
        return Reply(text, cut, (message.reasoning or message.reasoning_content or "") + inline, tuple(calls))
