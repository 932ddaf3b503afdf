"""A policy behind an OpenAI-compatible endpoint. It gives no tokens, so it can teach or be scored, but not trained."""

import json
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from ...configs.endpoints import EndpointConfig
from ...configs.schema import RolloutConfig
from ...envs.llm.openai_api import Completion, ContextFull, OpenAIClient, Refused
from .episode import Segment
from .messages import END_THINK, THINK, Message, Reply, ReplyShape, Sampling, ToolCall, split_reasoning
from .policy import Chat
from .template import template_options

_log = logging.getLogger(__name__)
_SIGNATURES = ("extra_content", "reasoning_opaque", "encrypted_content")
_SIGNED_REASONING = ("reasoning_details", "thinking_blocks")
_REASONING = (*_SIGNED_REASONING, "reasoning_content")


class EndpointPolicy:
    def __init__(self, endpoint: EndpointConfig, config: RolloutConfig) -> None:
        self.client, self.config, self.max_context_tokens = OpenAIClient(endpoint), config, config.max_context_tokens
        # Both are corrected by what the server answers.
        self.returns_reasoning, self.opens_reasoning = config.thinking == "keep", False

    def open(self, sampling: Sampling, seed: int) -> Chat:
        return _EndpointChat(self, sampling)

    def seat(self) -> AbstractContextManager[None]:
        return nullcontext()


class _EndpointChat:
    segments: tuple[Segment, ...] = ()
    call_order: tuple[int, ...] = ()

    def __init__(self, policy: EndpointPolicy, sampling: Sampling) -> None:
        self._policy, self._config, self._sampling = policy, policy.config, sampling
        self._requests = self.used_tokens = self._used_messages = 0
        # What a provider may want back. It is kept here, since a harness's copy of the history does not have it.
        self._call_fields: dict[str, dict[str, Any]] = {}  # by the call's id
        self._reply_fields: dict[str, list[dict[str, Any]]] = {}  # by `_identity`, for each such reply

    async def reply(self, messages: Sequence[Message], shape: ReplyShape) -> Reply | None:
        config = self._config
        grown = len(messages) > self._used_messages  # a harness may have compacted its history
        if grown and not config.summarise and self.used_tokens >= config.max_context_tokens:
            return None
        try:
            completion = await self._complete(messages, shape)
        except ContextFull:
            if not self._requests:  # the limits do not suit the server, and the model never had a turn
                raise
            return None
        self._requests, self._used_messages = self._requests + 1, len(messages)
        self.used_tokens = (completion.usage and completion.usage.total_tokens) or 0
        reply = self._read(completion)
        if shape.opening and "```" not in reply.text:  # a chat endpoint cannot be given the start of its reply
            line, ended, _ = reply.text.lstrip().partition("\n")
            reply = replace(reply, text=f"{shape.opening}{line}\n{shape.closing}", cut=reply.cut and not ended)
        given = completion.choices[0].message.model_dump() | {"reasoning_content": reply.reasoning}
        fields = {name: given[name] for name in (*_SIGNATURES, *_REASONING) if given.get(name)}
        self._reply_fields.setdefault(_identity(reply.message), []).append(fields)
        return replace(reply, tokens=(completion.usage and completion.usage.completion_tokens) or 0)

    async def _complete(self, messages: Sequence[Message], shape: ReplyShape) -> Completion:
        """Some providers insist on getting reasoning back and others refuse it, so a refusal tries the other way."""
        policy, config = self._policy, self._config
        # Only what the recipe asks for, since a server may refuse a field that it does not know.
        asked = {
            "tools": shape.tools,
            "top_p": self._sampling.top_p < 1 and self._sampling.top_p,
            "chat_template_kwargs": template_options(config),
            "thinking_token_budget": config.max_thinking_tokens,
        }
        body: dict[str, Any] = {"max_tokens": shape.max_tokens, "temperature": self._sampling.temperature}
        body |= {name: value for name, value in asked.items() if value}
        entries = self._entries(messages, with_reasoning := policy.returns_reasoning)
        try:
            return await policy.client.chat(messages=entries, **body)
        except Refused:
            if (others := self._entries(messages, not with_reasoning)) == entries:
                raise
        completion = await policy.client.chat(messages=others, **body)
        if policy.returns_reasoning == with_reasoning:
            policy.returns_reasoning, how = not with_reasoning, "refuses" if with_reasoning else "needs"
            _log.warning("rollout.thinking does not hold: %s %s earlier reasoning", policy.client.endpoint.url, how)
        return completion

    def _entries(self, messages: Sequence[Message], with_reasoning: bool) -> list[dict[str, Any]]:
        entries, remembered = [], {identity: iter(each) for identity, each in self._reply_fields.items()}
        for message in messages:
            content = f"{message.text}\n{message.aid}" if message.aid else message.text
            entries.append(entry := message.as_json(content, [(c, json.dumps(c.arguments)) for c in message.calls]))
            if not content.strip():  # Anthropic, Gemini and Mistral refuse empty text
                entry["content"] = None if message.calls else "(empty)"
            if message.role != "assistant":
                continue
            for call in entry.get("tool_calls", ()):
                call |= self._call_fields.get(call["id"], {})
            fields = {"reasoning_content": message.reasoning} | next(remembered.get(_identity(message), iter(())), {})
            # Signed reasoning belongs to the calls that it led to, and they are not valid without it.
            wanted = _REASONING if with_reasoning else _SIGNED_REASONING if message.calls else ()
            entry |= {name: fields[name] for name in (*_SIGNATURES, *wanted) if fields.get(name)}
        return entries

    def _read(self, completion: Completion) -> Reply:
        message, cut = completion.choices[0].message, completion.choices[0].cut
        # A server without a reasoning parser leaves it in the content, with no start tag if its prompt has that.
        content, policy = message.content or message.refusal or "", self._policy
        inline, text = split_reasoning(content, cut and policy.opens_reasoning)
        policy.opens_reasoning |= bool(inline) and END_THINK in content and THINK not in content
        calls = []
        # A server may close the arguments of a call that was cut off, so that it looks whole.
        for index, call in enumerate(() if cut else message.tool_calls or ()):
            name = call.id if call.id and call.id not in self._call_fields else f"c{self._requests:05}{index:03}"
            extra = (call.model_extra or {}).items()
            self._call_fields[name] = {key: value for key, value in extra if value and key not in ("index", "type")}
            calls.append(ToolCall(call.function.name, _arguments(call.function.arguments), name))
        return Reply(text, cut, (message.reasoning or message.reasoning_content or "") + inline, tuple(calls))


def _identity(reply: Message) -> str:
    return reply.calls[0].id if reply.calls else reply.text.strip()


def _arguments(given: Any) -> dict[str, Any]:
    """Empty if they are broken, so that the protocol complains of what is missing."""
    with suppress(ValueError, RecursionError):
        while isinstance(given, str):  # some servers encode them twice
            given = json.loads(given, strict=False)
    return given if isinstance(given, dict) else {}
