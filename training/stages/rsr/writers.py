"""The language model that plans and judges: the policy itself, or an endpoint."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from ....configs.endpoints import EndpointConfig
from ....configs.stages import RewriteConfig
from ....envs.llm.openai_api import OpenAIClient
from ...rollout.messages import Message, Reply, ReplyShape, Sampling, split_reasoning
from ...rollout.policy import TokenPolicy

Writer = Callable[[str, int], Awaitable[Reply]]  # (prompt, seed) -> reply
CUT = "the reply was cut off at its token limit"


def make_writer(
    kind: str | None, policy: TokenPolicy, endpoint: EndpointConfig | None, config: RewriteConfig
) -> Writer | None:
    """None for the model-free kinds."""
    if kind == "endpoint":
        assert endpoint
        return partial(_ask_endpoint, OpenAIClient(endpoint), config)
    return partial(_ask_policy, policy, config) if kind == "policy" else None


async def objection(judge: Writer, question: str, seed: int) -> str | None:
    """The judge's reason to reject, or None if it clearly accepts. An unclear answer rejects."""
    reply = await judge(question, seed)
    if re.match(r"\W*ACCEPT\b", reply.text, re.IGNORECASE) and "REJECT" not in reply.text:
        return None
    return f"the judge said: {reply.text.strip()[:300] or 'nothing'}" + f"; {CUT}" * reply.cut


async def _ask_policy(policy: TokenPolicy, config: RewriteConfig, prompt: str, seed: int) -> Reply:
    shape = ReplyShape(config.max_tokens)
    if policy.template.thinks:
        shape = ReplyShape(
            config.max_tokens + config.max_thinking_tokens, max_thinking_tokens=config.max_thinking_tokens
        )
    reply = await policy.open(Sampling(config.temperature), seed).reply([Message("user", prompt)], shape)
    return reply or Reply("", cut=True)


async def _ask_endpoint(client: OpenAIClient, config: RewriteConfig, prompt: str, seed: int) -> Reply:
    """Only a model that shows itself to be thinking gets more room, since a short context would refuse that."""
    messages = [{"role": "user", "content": prompt}]
    for room in (config.max_tokens, config.max_tokens + config.max_thinking_tokens):
        completion = await client.chat(messages=messages, max_tokens=room, temperature=config.temperature, seed=seed)
        message, cut = completion.choices[0].message, completion.choices[0].cut
        reasoning, text = split_reasoning(message.content or "")
        if not (cut and (reasoning or message.reasoning or message.reasoning_content or not text)):
            break
    return Reply(text, cut)
