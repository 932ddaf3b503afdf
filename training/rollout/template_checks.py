"""Refuses, before any work, what a model's chat template cannot express."""

from collections.abc import Sequence

import jinja2

from ...configs.errors import UserError
from .calls import CallReader
from .messages import Message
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
    channels = template.channels
    if channels.is_open(rendered([user])):
        if config.thinking == "off":
            raise refuse("rollout.thinking", "always starts with reasoning", "set this to drop or keep")
        if protocol.shape.opening:
            raise refuse("rollout.one_line", "starts with reasoning", "set rollout.thinking to off")
    if channels.end and protocol.shape.opening:
        raise refuse("rollout.one_line", "divides every reply into channels", "set this to false")
    reasoned = rendered([user, Message("assistant", "y", "a thought")], finished=True)
    if "a thought" in reasoned and channels.closing not in reasoned:
        raise refuse("rollout.thinking", "marks reasoning in a way that termrise does not know", "set this to off")
