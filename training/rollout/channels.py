"""How model families set a reply's reasoning apart from its answer."""

import re
from dataclasses import dataclass

from .messages import END_THINK, THINK, is_reasoning, split_reasoning


@dataclass(frozen=True)
class Channels:
    opening: str = THINK
    closing: str = END_THINK
    resume: str = f"\n{END_THINK}\n\n"
    """What ends reasoning and leads on to the answer."""
    framing: str = ""
    """Where a reply is several messages, a regular expression for what lies between their texts."""
    end: str = ""
    """The token that ends a reply of several messages."""
    field: str = "reasoning_content"
    """Where the template looks for a message's reasoning."""

    def is_open(self, context: str) -> bool:
        """Whether a prompt has begun the reply's reasoning."""
        return context.rstrip().endswith(self.opening)

    def split(self, written: str, opened: bool) -> tuple[str, str]:
        """(reasoning, answer)"""
        if self.opening == THINK:
            return split_reasoning(written, opened)
        parts = re.split(
            rf"(?s){re.escape(self.opening)}(.*?)(?:{re.escape(self.closing)}|\Z)", self.opening * opened + written
        )
        texts = [text for part in parts[::2] for text in re.split(self.framing or "(?!)", part)]
        return "\n".join(map(str.strip, parts[1::2])), "\n".join(text for text in texts if text.strip())

    def is_reasoning(self, written: str, opened: bool) -> bool:
        """Whether the text ends inside reasoning."""
        if self.opening == THINK:
            return is_reasoning(written, opened)
        _, began, rest = (self.opening * opened + written).rpartition(self.opening)
        return bool(began) and self.closing not in rest

    def without_prefill(self, context: str) -> str:
        """A prompt without the reasoning marks at its end, which a template may spell otherwise in the history."""
        while (shorter := context.rstrip().removesuffix(self.closing).removesuffix(self.opening)) != context:
            context = shorter
        return context


_KNOWN = (
    Channels("[THINK]", "[/THINK]", "[/THINK]"),  # Mistral
    Channels("<|channel>thought", "<channel|>", "\n<channel|>", r"<\|turn>model\n"),  # Gemma
    Channels(  # gpt-oss
        "<|channel|>analysis<|message|>",
        "<|end|>",
        "<|end|><|start|>assistant",
        r"<\|start\|>assistant|<\|channel\|>(?:final|commentary)(?: ?<\|constrain\|>\w+)?<\|message\|>|<\|end\|>",
        "<|return|>",
        "thinking",
    ),
    Channels(  # Muse
        "to=self<|message|>",
        "<|eom|>",
        "<|eom|><|start|>assistant",
        r"<\|start\|>assistant|(?: ?to=[^\s<]+)?<\|message\|>|<\|eom\|>",
        "<|eot|>",
    ),
    Channels(  # Inkling
        "<|content_thinking|>",
        "<|end_message|>",
        "<|end_message|><|message_model|>",
        r"<\|(?:message_model|content_text|end_message)\|>|[\w.:/-]+(?=<\|content_invoke_tool_json\|>)",
        "<|content_model_end_sampling|>",
    ),
)


def find_channels(source: str) -> Channels:
    """Those of a chat template."""
    return next((known for known in _KNOWN if known.opening in source), Channels())
