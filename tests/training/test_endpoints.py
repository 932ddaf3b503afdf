"""Endpoints as they really answer. The server is a real one on loopback, with scripted replies."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from scripted import chat_server
from termrise.configs.endpoints import EndpointConfig
from termrise.configs.errors import MachineError
from termrise.configs.sandbox import SandboxConfig
from termrise.configs.schema import RolloutConfig
from termrise.envs.llm.openai_api import ContextFull, OpenAIClient, RequestFailed
from termrise.envs.wrappers.stack import open_env
from termrise.training.ranks import Ranks
from termrise.training.rollout.endpoint import EndpointPolicy
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Message, ReplyShape, Sampling
from termrise.training.rollout.stream import Rollouts

SOLVE, EXIT = "```bash\necho done > out.txt\n```", "```bash\nexit\n```"
DOWN = {"code": 502, "message": "upstream down"}
GEMINI_FULL = "input token count (9000) exceeds the maximum number of tokens allowed (8192)"
USER = Message("user", "x")


def calling(name="bash", arguments='{"command": "echo done > out.txt"}', **more):
    return {"content": None, "tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}, **more}]}


def script(*answers):
    queue = iter(answers)
    return lambda _: next(queue, EXIT)


@pytest.fixture
def serve(make_task):
    def serve(respond, tasks=(), sampling=Sampling(1.0), **keys):  # noqa: B008
        config = RolloutConfig(max_turns=4, error_retries=0, **keys)
        with chat_server(respond, whole=True) as url:
            policy = EndpointPolicy(EndpointConfig(url=url, model="m", retries=1), config)
            with closing(Rollouts(config, policy, partial(open_env, config=SandboxConfig()), Ranks())) as rollouts:
                jobs = [Job(task, 0, sampling) for task in tasks or [make_task()]]
                return [episode.trajectory for episode in rollouts.submit(jobs).result()]

    return serve


def ask(respond, retries=0):
    with chat_server(respond, whole=True) as url:
        return asyncio.run(OpenAIClient(EndpointConfig(url=url, retries=retries)).chat(messages=[]))


def test_half_a_command_from_a_broken_reply_does_not_run(serve):
    (played,) = serve(script(SOLVE, {"content": "```bash\nrm -rv /app/", "finish_reason": "error"}))
    assert (played.commands, len(played.turns), played.verdict.outcome) == (["echo done > out.txt"], 2, "pass")


@pytest.mark.parametrize(
    "reason", ["abort", "insufficient_system_resource", "content_filter", "SAFETY", "network_error"]
)
def test_a_reply_that_the_provider_broke_off_is_no_reply(reason):
    with pytest.raises(RequestFailed, match=reason):
        ask(script({"content": SOLVE, "finish_reason": reason}))


@pytest.mark.parametrize(
    "body",
    [
        {"choices": [{"message": {"content": "Let me"}, "finish_reason": "stop"}], "error": DOWN},
        {"choices": [{"message": {"content": "Let me"}, "finish_reason": "error", "error": DOWN}]},
        {"error": DOWN},
        {"object": "error", **DOWN},
        {"error": "upstream down", "choices": None},
        {"choices": None, "base_resp": {"status_code": 1013, "status_msg": "upstream down"}},
        [{"error": DOWN}],
    ],
)
def test_an_error_inside_http_200_is_retried_and_then_shown_as_an_error(serve, body):
    requests = []
    (played,) = serve(lambda request: requests.append(request) or (200, body))
    assert (played.verdict.outcome, len(requests), played.turns) == ("error", 2, ())
    assert "upstream down" in played.verdict.reason


@pytest.mark.parametrize(
    ("field", "error"),
    [
        ("max_tokens", {"param": "max_tokens", "code": "unsupported_parameter"}),
        ("temperature", {"param": "temperature", "code": "unsupported_value"}),
        ("top_p", {"message": "`temperature` and `top_p` cannot both be specified for this model."}),
        ("chat_template_kwargs", {"message": "Unrecognized request argument supplied: chat_template_kwargs"}),
    ],
)
def test_a_parameter_that_a_model_refuses_is_replaced_or_left_out_with_a_warning(serve, caplog, field, error):
    requests, answer = [], script(SOLVE)

    def respond(request):
        requests.append(request)
        return (400, {"error": error}) if field in request else answer(request)

    (played,) = serve(respond, sampling=Sampling(0.7, 0.9), thinking="off")
    assert (played.verdict.outcome, len(requests), requests[0].keys() - requests[2].keys()) == ("pass", 3, {field})
    assert requests[2].get("max_completion_tokens") == (1024 if field == "max_tokens" else None)
    assert caplog.text.count(f"does not take {field}") == (field != "max_tokens")


def test_geminis_signature_goes_back_with_its_call(serve):
    signed = {"extra_content": {"google": {"thought_signature": "QUJD"}}}

    def respond(request):
        if len(request["messages"]) == 2:
            return calling(**signed)
        return calling("finish", "") if signed.items() <= request["messages"][2]["tool_calls"][0].items() else 400

    (played,) = serve(respond, protocol="tools")
    assert (played.verdict.outcome, played.stop) == ("pass", "claimed")


@pytest.mark.parametrize(
    ("fields", "wanted", "thinking", "refusals"),
    [
        ({"reasoning_details": [{"type": "reasoning.encrypted", "data": "QUJD"}]}, True, "drop", 0),
        ({"thinking_blocks": [{"thinking": "Hm.", "signature": "QUJD"}]}, True, "drop", 0),
        ({"reasoning_content": "Hm."}, True, "drop", 1),
        ({"reasoning_content": "Hm."}, False, "drop", 0),
        ({"reasoning_content": "Hm."}, False, "keep", 1),
    ],
)
def test_reasoning_goes_back_as_the_provider_needs_even_if_the_history_lost_it(fields, wanted, thinking, refusals):
    def respond(request):
        replies = [message for message in request["messages"] if message["role"] == "assistant"]
        return calling() | fields if all((fields.items() <= m.items()) == wanted for m in replies) else 400

    with chat_server(respond, whole=True) as url:
        policy = EndpointPolicy(EndpointConfig(url=url), RolloutConfig(thinking=thinking))
        chat, messages = policy.open(Sampling(1.0), 0), [USER]
        for _ in range(3):
            reply = asyncio.run(chat.reply(messages, ReplyShape(9)))
            messages += [replace(reply.message, reasoning=""), Message("tool", "x", answers=reply.calls[0])]
    assert (policy.client.counts["failed"], len({m.answers.id for m in messages[2::2]})) == (refusals, 3)


def test_work_is_graded_when_the_servers_context_is_full(serve):
    (played,) = serve(script(SOLVE, *[(400, GEMINI_FULL)] * 9))
    assert (played.verdict.outcome, played.stop) == ("pass", "tokens")


@pytest.mark.parametrize(
    ("answer", "full"),
    [
        ((400, [{"error": {"message": GEMINI_FULL}}]), True),
        ((400, "'max_tokens' or 'max_completion_tokens' is too large. The maximum context length is 8192"), True),
        ((400, "prompt is too long: 9000 tokens > 8192 maximum"), True),
        ((400, "input length and `max_tokens` exceed context limit: 9000 + 1024 > 8192"), True),
        ((400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192"), True),
        ((400, "Input is too long for requested model."), True),
        ((400, "This model's maximum prompt length is 8192"), True),
        ((400, "Your request exceeded model token limit: 8192"), True),
        ((422, "`inputs` tokens + `max_new_tokens` must be <= 8192"), True),
        ((500, "Context size has been exceeded."), True),
        ((200, {"error": {"code": "context_length_exceeded"}}), True),
        ((400, "the input token count is 9000 but model only supports up to 8192"), True),
        ((400, "Messages have 9000 tokens, which exceeds the max limit of 8192 tokens."), True),
        ((422, "`inputs` must have less than 8192 tokens. Given: 9000"), True),
        ((200, {"choices": None, "base_resp": {"status_msg": "invalid params, context window exceeds limit"}}), True),
        ((200, {"error": {"message": "Too many tokens, please wait before trying again."}}), False),
        ((500, "ThrottlingException: Too many tokens"), False),
        ((400, "Daily token limit exceeded"), False),
        ((413, "Request too large on tokens per minute (TPM)"), False),
        ((429, "Too many tokens, please wait"), False),
    ],
)
def test_each_providers_words_for_a_full_context(answer, full):
    with pytest.raises(RequestFailed) as failed:
        ask(script(answer))
    assert isinstance(failed.value, ContextFull) == full


def test_one_refused_request_costs_one_attempt(serve, make_task):
    def respond(request):
        if request["messages"][1]["content"] == "b":
            return 403, {"error": {"code": 403, "message": "flagged by moderation"}}
        return EXIT if len(request["messages"]) > 2 else SOLVE

    played = serve(respond, [make_task({"instruction.md": name}, name) for name in "abc"])
    assert [each.verdict.outcome for each in played] == ["pass", "error", "pass"]
    assert "flagged by moderation" in played[1].verdict.reason


@pytest.mark.parametrize("answer", [401, 402, (429, {"error": {"code": "insufficient_quota"}})])
def test_what_no_request_can_get_past_stops_the_work(answer):
    with pytest.raises(MachineError) as failed:
        ask(script(answer), retries=1)
    assert not isinstance(failed.value, RequestFailed)


def replies_to(*answers, shape=ReplyShape(9)):  # noqa: B008
    with chat_server(script(*answers)) as url:
        chat = EndpointPolicy(EndpointConfig(url=url), RolloutConfig()).open(Sampling(1.0), 0)
        return [asyncio.run(chat.reply([Message("user", "half of \ud800")], shape)) for _ in answers]


def test_replies_are_read_in_each_providers_form():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "ls"}]
    in_parts, twice, cut, _, thought = replies_to(
        {"content": parts},
        calling(arguments=json.dumps('{"command": "a\nb"}')),
        calling() | {"finish_reason": "max_tokens"},
        "Hm.</think>ls",
        {"content": f"{SOLVE}\nBut wait", "finish_reason": "length"},
    )
    assert (in_parts.reasoning, in_parts.text, twice.calls[0].arguments) == ("Hm.", "ls", {"command": "a\nb"})
    assert (cut.cut, cut.calls, thought.text) == (True, (), "")


def test_a_compacted_history_is_answered_after_a_full_context():
    answer = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": {"total_tokens": 9000}}
    with chat_server(lambda _: (200, answer), whole=True) as url:
        config = RolloutConfig(summarise=False, max_context_tokens=8192)
        chat = EndpointPolicy(EndpointConfig(url=url), config).open(Sampling(1.0), 0)
        replies = [asyncio.run(chat.reply([USER] * count, ReplyShape(9))) for count in (3, 5, 1)]
    assert [reply is not None for reply in replies] == [True, False, True]
