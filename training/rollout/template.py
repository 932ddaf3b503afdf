"""A model's chat template, made safe for text that a task or a command wrote."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import jinja2
import numpy as np

from ...configs.errors import UserError
from .episode import Span, SpanKind

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Private-use characters. Scaffolding lies between the first two; the others enclose a special token's number.
OPEN, CLOSE, _ESCAPE, _END = "\ue000", "\ue001", "\ue002", "\ue003"
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
Message = dict[str, str]


class ChatTemplate:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        if not tokenizer.chat_template:
            raise UserError(
                f"model.name: {tokenizer.name_or_path} has no chat template; "
                "use its Instruct version, or add a chat_template.jinja to its folder"
            )
        self.tokenizer = tokenizer
        # A template that prints the date must not change it in the middle of an episode.
        self._source = _CLOCK.sub(
            lambda call: json.dumps(datetime.now().strftime(call[2])), tokenizer.get_chat_template()
        )
        added = {token.content: index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)) | added
        self._guarded = [*self._special, OPEN, CLOSE, _ESCAPE, _END]
        self._special_pattern, self._guarded_pattern = _any_of(self._special), _any_of(self._guarded)
        self.end_ids = self._find_end_ids()

    def escape(self, text: str) -> str:
        """Hides special tokens' text, so that it is encoded as plain text and cannot open a turn."""
        return self._guarded_pattern.sub(lambda match: f"{_ESCAPE}{self._guarded.index(match[0])}{_END}", text)

    def render(self, messages: Sequence[Message]) -> str:
        """The context for the next reply. The messages' contents are escaped already."""
        return self.tokenizer.apply_chat_template(
            list(messages), tokenize=False, add_generation_prompt=True, chat_template=self._source
        )

    def encode(self, rendered: str, kind: SpanKind) -> list[Span]:
        pieces = enumerate(re.split(f"[{OPEN}{CLOSE}]", rendered))
        return [
            Span("scaffolding" if index % 2 else kind, np.array(self._ids(piece), np.int32))
            for index, piece in pieces
            if piece
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    @cached_property
    def newline_ids(self) -> frozenset[int]:
        texts = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
        return frozenset(index for index, text in enumerate(texts) if "\n" in text)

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

    def _find_end_ids(self) -> frozenset[int]:
        """The tokenizer's end token, and the one that the template puts after a reply."""
        roles = ("system", "user", "assistant", "user")
        try:
            rendered = self.render([{"role": role, "content": OPEN if role == "assistant" else "x"} for role in roles])
        except jinja2.TemplateError as error:
            name = self.tokenizer.name_or_path
            raise UserError(f"model.name: the chat template of {name} refuses a system message: {error}") from error
        after = self._special_pattern.match(rendered.partition(OPEN)[2].lstrip())
        found = (self.tokenizer.eos_token_id, self._special.get(after[0]) if after else None)
        return frozenset(index for index in found if index is not None)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True)))})")
