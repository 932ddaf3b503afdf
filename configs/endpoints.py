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
    """The address of an OpenAI-compatible server, up to `/v1`."""
    model: str = ""
    """The name of the model to ask. An author needs no name if its server has only one model."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^([A-Za-z_]\w*|\*{3})$")
    """The environment variable that holds the API key. The key itself is never stored or shown."""
    timeout_s: Positive = 300.0
    """The time limit for one request, in seconds."""
    retries: Count = 4
    """How often a failed request is retried. The waits double, or follow `Retry-After`, up to a minute."""


class AuthorConfig(EndpointConfig):
    KEY: ClassVar[str] = "author"

    concurrency: Size = 8
    """How many requests are sent to the author at once."""
    max_tokens: Size = 8192
    """The most tokens that one reply of the author may have."""
    temperature: NonNegative = 0.7
    """The sampling temperature of the author's replies."""
    repairs: Count = 2
    """How many more times the author is asked after a reply that cannot be used."""
    turns: Size = 30
    """How many turns the author gets for one job in a sandbox, such as judging or solving a task."""
    solver_attempts: Size = 2
    """How often the author may try to solve a new task without its tests and solution. One attempt must pass."""
    token_budget: Size | None = None
    """The tokens that one command or stage may spend, after which no request starts. Cached replies are free."""
