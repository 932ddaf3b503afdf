"""What OpenAI-compatible servers answer: a completion, or a fault, in each provider's own words."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

_CUT = re.compile(r"length|max_\w*tokens|context_window", re.I)
_BROKEN = re.compile(r"error|abort|cancel|timeout|insufficient|\bother", re.I)
_WITHHELD = re.compile(
    r"moderat|flagged|content[ _]?(filter|policy|management|exists risk)|usage polic|safety|prohibited|recitation"
    r"|blocklist|sensitive|refusal|inappropriate",
    re.I,
)
_CONTEXT_FULL = re.compile(
    r"context[ _](length|window|size|limit)|max(imum|_)[ _]?(context|model[ _]len|prompt[ _]length|input[ _]length)"
    r"|(prompt|input|conversation)( is)?[ _]too[ _](long|large)|too many (input |total )?tokens|token limit"
    r"|(input|prompt)[ _](token|length).{0,40}exceed|prompt exceeds|reduce the length of the (messages|prompt)"
    r"|tokens \+ `max_new_tokens`|range of input length|request[ _](entity[ _])?too[ _]large"
    r"|input token count is|messages have \d+ tokens|`inputs` must have less than",
    re.I,
)
_RATE = re.compile(r"rate[ _]limit|per (min|hour|day)|daily|quota|throttl|please wait", re.I)
_UNSUPPORTED = re.compile(
    r"unsupported|not (be )?(support|allow|permit)|unrecogni[sz]ed|unknown|unexpected|extra_forbidden|deprecated"
    r"|cannot both|\bonly\b|max_completion_tokens",
    re.I,
)


class _Function(BaseModel):
    name: str
    arguments: Any = ""


class _ToolCall(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str | None = None
    function: _Function


class _Message(BaseModel):
    model_config = ConfigDict(extra="allow")

    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None

    @model_validator(mode="before")
    @classmethod
    def _join_parts(cls, message: Any) -> Any:
        """Mistral and some gateways give the content as parts, with the reasoning among them."""
        if not isinstance(message, dict) or not isinstance(parts := message.get("content"), list):
            return message
        thought = _joined(parts, "thinking") or message.get("reasoning")
        return message | {"content": _joined(parts, "text"), "reasoning": thought}


def _joined(parts: list[Any], kind: str) -> str:
    values = [part[kind] for part in parts if kind in part]
    return "".join(_joined(value, "text") if isinstance(value, list) else value for value in values)


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None

    @property
    def cut(self) -> bool:
        return bool(_CUT.search(self.finish_reason or ""))


class _Usage(BaseModel):
    total_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class Fault(Exception):
    """One try at a request failed. `status` is HTTP's, or the one that an error inside a reply stands for."""

    def __init__(self, problem: str, status: int = 0, said: str = "", wait_s: float | None = None) -> None:
        self.problem, self.status, self.said, self.wait_s = problem, status, said, wait_s

    @property
    def context_full(self) -> bool:
        if self.status in (401, 402, 403, 404, 429) or _RATE.search(self.said):
            return False
        return self.status == 413 or bool(_CONTEXT_FULL.search(self.said))

    @property
    def withheld(self) -> bool:
        """Whether the provider objects to this request's text."""
        return bool(_WITHHELD.search(self.said))

    @property
    def hopeless(self) -> bool:
        """Whether every request will end so. A 403 is also how moderation refuses just one."""
        return self.status in (401, 402, 404) or "insufficient_quota" in self.said

    @property
    def passing(self) -> bool:
        retried = self.status in (0, 408, 409, 429) or self.status >= 500
        return retried and not self.context_full and not self.hopeless

    def unsupported(self, fields: Collection[str]) -> str | None:
        """The first of a request's fields that the server names as one that it does not take."""
        if self.status not in (400, 422) or self.context_full or not _UNSUPPORTED.search(self.said):
            return None
        return next((field for field in fields if re.search(rf"\b{field}\b", self.said)), None)


def read_completion(answer: Any) -> Completion:
    """Raises Fault for an error inside HTTP 200, which is all that a server can send once its reply has begun."""
    answer = answer[0] if isinstance(answer, list) else answer  # Gemini puts an error in a list
    choices = answer.get("choices") or ()
    for part in (answer, *choices):
        if error := part.get("error") or (part.get("object") == "error" and part):
            status = 502
            with suppress(ValueError, TypeError, LookupError):
                status = code if 400 <= (code := int(error["code"])) < 600 else status
            raise Fault("an error inside its reply", status, json.dumps(error))
    if not choices:
        raise Fault("a reply that is not in OpenAI's format", said=json.dumps(answer))
    completion = Completion.model_validate(answer)
    message, reason = completion.choices[0].message, completion.choices[0].finish_reason or ""
    if _BROKEN.search(reason) or _WITHHELD.search(reason):
        raise Fault("a reply that it broke off", 502, f"finish_reason: {reason}")
    if not (reason or message.content or message.tool_calls):
        raise Fault("an empty reply", 502)
    return completion
