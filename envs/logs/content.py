"""What the readers of logs and datasets share."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

from ..storage import first_problem

M = TypeVar("M", bound=BaseModel)


class Unusable(Exception):
    """One record cannot be used. The rest go on."""


def _as_text(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        if kinds := [part.get("type") for part in content if not isinstance(part.get("text"), str)]:
            raise ValueError(f"a part of type {kinds[0]} is not text")
        return "\n".join(part["text"] for part in content)
    return "" if content is None else content


Text = Annotated[str, BeforeValidator(_as_text)]
"""A string, null, or a list of text parts."""


def _words_only(content: Any) -> Any:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    return json.dumps(content) if isinstance(content, dict) else "" if content is None else content


Words = Annotated[str, BeforeValidator(_words_only)]
"""As Text, but pictures and other such parts are passed over."""


def validated(model: type[M], value: Any) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Unusable(first_problem(error)) from error
