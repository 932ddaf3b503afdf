"""A model's chat template, made safe for text that a task or a command wrote."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from ...configs.errors import UserError
from ...configs.schema import RolloutConfig
from .call_style import CallStyle, Entry, find_call_style
from .channels import find_channels
from .episode import Span, SpanKind
from .messages import Message, ReplyShape, Tool, ToolCall

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Private-use characters. Scaffolding lies between the first two; the others enclose a special token's number.
OPEN, CLOSE, _ESCAPE, _END = "\ue000", "\ue001", "\ue002", "\ue003"
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


class ChatTemplate:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", config: RolloutConfig | None = None) -> None:
        if not tokenizer.chat_template:
            raise UserError(
                f"model.name: {tokenizer.name_or_path} has no chat template; "
                "use its Instruct version, or add a chat_template.jinja to its folder"
            )
        self.tokenizer, self.config = tokenizer, config or RolloutConfig()
        self._options = template_options(self.config)
        added = {token.content: index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)) | added
        self._guarded = [*self._special, OPEN, CLOSE, _ESCAPE, _END]
        self._special_pattern, self._guarded_pattern = _any_of(self._special), _any_of(self._guarded)
        self._sources: dict[str, str] = {}
        self._inline_reasoning = False
        self.channels = find_channels(str(tokenizer.chat_template))
        if self.config.thinking == "keep":
            self._make_room_for_reasoning()
        elif self.config.thinking == "off":
            self._keep_empty_reasoning()
        tokens = {t.content: index for index, t in tokenizer.added_tokens_decoder.items() if t.content.strip()}
        self.end_id = self._find_end_id(tokens | self._special)
        after_calls = map(tokens.get, self.call_style.format.stops if self.call_style.format else ())
        self.end_ids = frozenset(i for i in (self.end_id, tokenizer.eos_token_id, *after_calls) if i is not None)
        self._ends = {self.decode([index]): index for index in self.end_ids}

    def escape(self, text: str) -> str:
        """Hides special tokens' text, so that it is encoded as plain text and cannot open a turn."""
        text = text.encode(errors="replace").decode()  # JSON can spell half a character
        return self._guarded_pattern.sub(lambda match: f"{_ESCAPE}{self._guarded.index(match[0])}{_END}", text)

    def render(self, messages: Sequence[Message], tools: Sequence[Tool] = (), finished: bool = False) -> str:
        """The context for the next reply, or if `finished` the conversation as it ends."""
        entries = [self._entry(message, finished and message is messages[-1]) for message in messages]
        # One stretch of scaffolding runs from the first example's text to the real instruction's.
        if examples := [index for index, message in enumerate(messages) if message.example]:
            for index, mark in ((examples[0], OPEN), (examples[-1] + 1, CLOSE)):
                entries[index]["content"] = mark + entries[index]["content"]
        tools = [self._tool(tool) for tool in tools]
        if tools or any(message.calls for message in messages):
            entries = self.call_style.adapt(entries, tools)
        return self._apply(entries, tools, finished)

    def written(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> str | None:
        """What a model would write for the last message, without its end token. None if the template does not say."""
        context, whole = self.render(messages[:-1], tools), self.render(messages, tools, finished=True)
        channels, reply = self.channels, messages[-1]
        if whole.startswith(context):
            return _any_of(self._ends).split(whole[len(context) :])[0]
        if len(messages) > 2 and not whole.startswith(channels.without_prefill(context)):
            # The template rewrites the history, but it may still say how a first reply is spelled.
            first = [Message("user", "x"), reply]
            start, whole = self.render(first[:1], tools), self.render(first, tools, finished=True)
        else:
            start = context
        if not whole.startswith(start := channels.without_prefill(start)):
            return None
        reasoning, answer = channels.split(whole[len(start) :], False)
        answer = _any_of(self._ends).split(answer.lstrip("\n"))[0]
        if channels.is_open(context):
            return self.escape(reply.reasoning) + channels.closing + answer
        return None if reasoning.strip() else answer

    def end_of(self, reply: Message) -> int:
        """The token with which a model would end it."""
        after_call = _any_of(self._ends).search(self.call_style.after_call) if reply.calls else None
        return self._ends[after_call[0]] if after_call else self.end_id

    def stop_ids(self, shape: ReplyShape) -> frozenset[int]:
        return self.end_ids | self.newline_ids if shape.one_line else self.end_ids

    def encode(self, rendered: str, kind: SpanKind) -> list[Span]:
        pieces = enumerate(re.split(f"[{OPEN}{CLOSE}]", rendered))
        return [
            Span("scaffolding" if index % 2 else kind, np.array(self._ids(piece), np.int32))
            for index, piece in pieces
            if piece
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    @property
    def thinks(self) -> bool:
        """Whether a reply may begin with reasoning."""
        return self.config.thinking != "off" and self.channels.opening in str(self.tokenizer.chat_template)

    @cached_property
    def call_style(self) -> CallStyle:
        return find_call_style(self._apply, str(self.tokenizer.chat_template))

    @cached_property
    def newline_ids(self) -> frozenset[int]:
        texts = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
        return frozenset(index for index, text in enumerate(texts) if "\n" in text)

    def _apply(self, entries: Sequence[Entry], tools: Sequence[Tool], finished: bool = False) -> str:
        source = self.tokenizer.get_chat_template(tools=list(tools) or None)
        if source not in self._sources:  # a template that prints the date must not change it within an episode
            self._sources[source] = _CLOCK.sub(lambda call: json.dumps(datetime.now().strftime(call[2])), source)
        return self.tokenizer.apply_chat_template(
            list(entries),
            tools=list(tools) or None,
            tokenize=False,
            add_generation_prompt=not finished,
            chat_template=self._sources[source],
            **self._options,
        )

    def _ids(self, text: str) -> list[int]:
        if _ESCAPE not in text:
            return self.tokenizer.encode(text, add_special_tokens=False)
        ids = []
        for part in self._special_pattern.split(text):
            if part in self._special:
                ids.append(self._special[part])
            else:
                plain = re.sub(rf"{_ESCAPE}(\d+){_END}", lambda match: self._guarded[int(match[1])], part)
                ids += self.tokenizer.encode(plain, add_special_tokens=False, split_special_tokens=True)
        return ids

    def _entry(self, message: Message, newest: bool) -> dict[str, Any]:
        # A template that trims must leave the same text once the scaffolding is stripped.
        text = message.text.rstrip() if message.aid and self._trims else message.text
        content = self.escape(text) + (f"{OPEN}\n{self.escape(message.aid)}{CLOSE}" if message.aid else "")
        calls = [(replace(c, name=self.escape(c.name)), self._escaped(c.arguments)) for c in message.calls]
        thinking = self.config.thinking
        if not message.reasoning or not (thinking == "keep" or (newest and thinking == "drop")):
            return message.as_json(content, calls)
        reasoning = self.escape(message.reasoning)
        if self._inline_reasoning or (newest and not self._reads_reasoning):
            return message.as_json(self.channels.opening + reasoning + self.channels.closing + content, calls)
        if self.channels.field == "thinking" and calls and content:  # gpt-oss has one place for both
            return message.as_json(f"{reasoning}\n{content}", calls)
        return message.as_json(content, calls) | {self.channels.field: reasoning}

    def _tool(self, tool: Tool) -> Tool:
        """With the parts that an API lets a tool leave out, and that templates count on."""
        function = dict(tool["function"])
        function["description"] = function.get("description") or ""
        function["parameters"] = dict(function.get("parameters") or {"type": "object"})
        function["parameters"].setdefault("properties", {})
        return self._escaped({**tool, "function": function})

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.escape(str(key)): self._escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._escaped(item) for item in value]
        return self.escape(value) if isinstance(value, str) else value

    @cached_property
    def _trims(self) -> bool:
        return "a text \n \n" not in self._probe([Message("user", "a text \n \n")])

    @property
    def _reads_reasoning(self) -> bool:
        return self.channels.field in str(self.tokenizer.chat_template)

    def _make_room_for_reasoning(self) -> None:
        user, reply = Message("user", "x"), Message("assistant", "y", "a thought")
        messages = [user, reply, user]
        self._inline_reasoning = not self._reads_reasoning
        if reply.reasoning in self._probe(messages):
            return
        self._use_training_template()
        if self.config.protocol == "tools":  # it suffices to keep it between a call and its result
            messages = [user, replace(reply, calls=(call := ToolCall("f", {}),)), Message("tool", "x", answers=call)]
        if reply.reasoning not in self._probe(messages):
            name = self.tokenizer.name_or_path
            raise UserError(f"rollout.thinking: the chat template of {name} cannot keep reasoning; set it to drop")

    def _keep_empty_reasoning(self) -> None:
        """A template that drops the empty block from earlier replies would make each turn a context of its own."""
        user, published = Message("user", "x"), self.tokenizer.chat_template

        def only_adds() -> bool:
            return self._probe([user, Message("assistant", "y"), user]).startswith(self._probe([user]))

        if not only_adds():
            self._use_training_template()
            if not only_adds():
                self.tokenizer.chat_template = published

    def _use_training_template(self) -> None:
        """The tokenizer gets TRL's variant, which keeps reasoning, and is saved with that."""
        from trl.chat_template_utils import get_training_chat_template

        with suppress(ValueError):
            self.tokenizer.chat_template = get_training_chat_template(self.tokenizer) or self.tokenizer.chat_template

    def _probe(self, messages: Sequence[Message]) -> str:
        try:
            return self.render(messages)
        except (jinja2.TemplateError, TypeError) as error:
            raise UserError(f"model.name: the chat template of {self.tokenizer.name_or_path} fails: {error}") from error

    def _find_end_id(self, tokens: Mapping[str, int]) -> int:
        """The token that the template puts after a reply, or else the tokenizer's end token."""
        rendered = self._probe([Message("user", "x"), Message("assistant", "a reply"), Message("user", "x")])
        after = _any_of(tokens).match(self.channels.end or rendered.partition("a reply")[2].lstrip())
        return tokens[after[0]] if after else self.tokenizer.eos_token_id


def template_options(config: RolloutConfig) -> dict[str, Any]:
    """What a chat template is told, here and when the model is served. Templates have several names for keeping."""
    kept = {"preserve_thinking": True, "clear_thinking": False, "truncate_history_thinking": False}
    modes: dict[str, dict[str, Any]] = {"off": {"enable_thinking": False}, "keep": kept, "drop": {}}
    return modes[config.thinking] | config.template_options


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True)))})")
