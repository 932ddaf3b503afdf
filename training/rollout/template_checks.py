"""Refuses, before any work, what a model's chat template cannot express."""

from collections.abc import Sequence

import jinja2

from ...configs.errors import UserError
from .calls import CallReader
from .messages import END_THINK, THINK, Message
from .protocols.choice import make_protocol
from .template import ChatTemplate


def check_template(template: ChatTemplate) -> None:
    config, user = template.config, Message("user", "x")
    protocol = make_protocol(config)

    def refuse(key: str, fault: str, fix: str) -> UserError:
        return UserError(f"{key}: the chat template of {template.tokenizer.name_or_path} {fault}; {fix}")

    def rendered(messages: Sequence[Message], finished: bool = False) -> str:
        try:
            return template.render(messages, finished=finished)
        except (jinja2.TemplateError, TypeError):
            return ""

    if protocol.system and "the rules" not in rendered([Message("system", "the rules"), user]):
        raise refuse("rollout.protocol", "takes no system message", "choose terminus-2, which needs none")
    if protocol.shape.tools:
        CallReader(template, protocol.shape.tools)
    if config.summarise and not rendered([user, user]):
        raise refuse("rollout.summarise", "refuses two user messages in a row", "set this to false")
    if rendered([user]).rstrip().endswith(THINK):
        if config.thinking == "off":
            raise refuse("rollout.thinking", "always starts with reasoning", "set this to drop or keep")
        if protocol.shape.opening:
            raise refuse("rollout.one_line", "starts with reasoning", "set rollout.thinking to off")
    if "<|channel|>" in (source := str(template.tokenizer.chat_template)):
        raise refuse("model.name", "divides every reply into channels", "choose another model")
    reasoned = rendered([user, Message("assistant", "y", "a thought")], finished=True)
    if ("a thought" in reasoned and END_THINK not in reasoned) or ("<|channel>" in source and config.thinking != "off"):
        raise refuse("rollout.thinking", f"marks reasoning otherwise than with {THINK}", "set this to off")
