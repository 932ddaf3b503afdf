"""The schema of language models that are reached over HTTP."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, HttpUrl

from .section import Count, NonNegative, Positive, Section, Size


def _api_root(url: HttpUrl) -> HttpUrl:
    if url.password or url.query:
        raise ValueError("a URL is stored and shown; put the key in the variable that api_key_env names")
    root = str(url).rstrip("/").removesuffix("/chat/completions")
    return HttpUrl(root if "/" in root.partition("://")[2] else f"{root}/v1")


class Endpoint(Section):
    KEY: ClassVar[str] = "endpoint"

    url: Annotated[HttpUrl, AfterValidator(_api_root)]
    model: str = ""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^[A-Za-z_]\w*$")
    timeout_s: Positive = 300.0
    retries: Count = 4


class Author(Endpoint):
    KEY: ClassVar[str] = "author"

    concurrency: Size = 8
    max_tokens: Size = 8192
    temperature: NonNegative = 0.7
    repairs: Count = 2
    token_budget: Size | None = None
