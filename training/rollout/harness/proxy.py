"""One episode's proxy: it turns a harness's HTTP requests into calls of the policy."""

import json
import secrets
from collections.abc import Awaitable, Callable, Sequence

from ....envs.harness.relay import MAX_REQUEST_BYTES, HttpRequest, HttpResponse
from ..messages import Message, Reply, Tool
from . import chat_api, messages_api, responses_api
from .api import MALFORMED, Answer, Api, Json, conversation

MODEL = "policy"
_APIS: dict[str, Api] = {"/chat/completions": chat_api, "/responses": responses_api, "/messages": messages_api}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
# Harnesses look for their provider's own words before they compact, so this has both OpenAI's and Anthropic's.
_FULL = "prompt is too long: this model's maximum context length is {} tokens"

Ask = Callable[[Sequence[Message], tuple[Tool, ...]], Awaitable[tuple[Reply, int] | None]]
"""Gives a reply and the length of its context, or None if the context is full."""


class Proxy:
    """It has no other routes than those of the three APIs, and passes no request on."""

    def __init__(self, ask: Ask, context_tokens: int) -> None:
        self._ask, self._context_tokens = ask, context_tokens
        self.key = secrets.token_hex(16)
        self.refusal = ""
        """Why the latest request was refused, if it was."""
        self._stored: dict[str, tuple[str | None, list[Json]]] = {}  # by response: the one before, and its new items
        self._answers = 0

    async def serve(self, request: HttpRequest) -> HttpResponse:
        self.refusal, route = "", request.path.removeprefix("/v1")
        if request.body is None:
            return self._refuse(413, f"a request may have at most {MAX_REQUEST_BYTES >> 20} MB")
        if self.key not in request.keys:
            return self._refuse(401, "the key must be that of OPENAI_API_KEY and ANTHROPIC_API_KEY")
        if (request.method, route) == ("GET", "/models"):
            model = {"id": MODEL, "object": "model", "type": "model", "created": 0, "owned_by": "termrise"}
            return HttpResponse(200, json.dumps({"object": "list", "data": [model], "has_more": False}))
        if request.method != "POST" or not (api := _APIS.get(route)):
            return self._refuse(404, f"there is no {request.method} {request.path[:100]}")
        try:
            sent = json.loads(request.body)
            body = self._with_earlier_items(sent) if api is responses_api else sent
            messages, tools = conversation(api.messages(body)), tuple(api.tools(body))
        except MALFORMED as error:
            return self._refuse(400, f"the request is malformed: {error!r:.200}")
        if not (replied := await self._ask(messages, tools)):
            return self._refuse(400, _FULL.format(self._context_tokens), "context_length_exceeded")
        self._answers += 1
        response = api.response(body, Answer(f"resp_{self._answers}", *replied))
        if api is responses_api and sent.get("store") is not False:
            new = [*responses_api.items(sent), *response["output"]]
            self._stored[response["id"]] = sent.get("previous_response_id"), new
        if body.get("stream"):
            return HttpResponse(200, "".join(api.stream(body, response)), "text/event-stream")
        return HttpResponse(200, json.dumps(response))

    def _with_earlier_items(self, body: Json) -> Json:
        items, before = responses_api.items(body), body.get("previous_response_id")
        while before:
            before, earlier = self._stored[before]
            items = earlier + items
        known = {item.get("id"): item for _, stored in self._stored.values() for item in stored if not _refers(item)}
        return body | {"input": [known[item["id"]] if _refers(item) else item for item in items]}

    def _refuse(self, status: int, message: str, code: str | None = None) -> HttpResponse:
        """In a form that the clients of both providers read."""
        self.refusal = message
        error = {"type": _ERROR_TYPES.get(status, "invalid_request_error"), "message": message, "code": code}
        return HttpResponse(status, json.dumps({"type": "error", "error": error}))


def _refers(item: Json) -> bool:
    return item.get("type") == "item_reference"
