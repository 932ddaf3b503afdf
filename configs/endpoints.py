"""The schema of language models that are reached over HTTP."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, HttpUrl

from .section import Count, NonNegative, Positive, Section, Size


def _api_root(url: HttpUrl) -> HttpUrl:
    if url.password or url.query:
        raise ValueError("has a password or a query; put the key in the variable that api_key_env names")
    root = str(url).rstrip("/").removesuffix("/chat/completions")
    return HttpUrl(root if "/" in root.partition("://")[2] else f"{root}/v1")


class EndpointConfig(Section):
    KEY: ClassVar[str] = "endpoint"

    url: Annotated[HttpUrl, AfterValidator(_api_root)]
    """An OpenAI-compatible server, up to `/v1`."""
    model: str = ""
    """An author needs none if the server has only one."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^([A-Za-z_]\w*|\*{3})$")
    """The variable that holds the key, which is never stored or shown."""
    timeout_s: Positive = 300.0
    """Of one request."""
    retries: Count = 4
    """Waits double, or follow `Retry-After`, up to a minute."""


class AuthorConfig(EndpointConfig):
    KEY: ClassVar[str] = "author"

    concurrency: Size = 8
    """Requests at once."""
    max_tokens: Size = 8192
    """Of a reply."""
    temperature: NonNegative = 0.7
    """Of a reply."""
    repairs: Count = 2
    """Further tries after a reply that cannot be used."""
    token_budget: Size | None = None
    """For one command or stage. No request starts once it is spent. Cached replies are free."""
