"""The language model that plans and judges: the policy itself, or an endpoint."""

import re
from collections.abc import Awaitable, Callable

from ....configs.endpoints import EndpointConfig
from ....envs.llm.openai_api import OpenAIClient
from ...rollout.messages import Message, ReplyShape, Sampling, split_reasoning
from ...rollout.policy import Policy

Writer = Callable[[str, int], Awaitable[str]]  # (prompt, seed) -> reply


def make_writer(
    kind: str | None, policy: Policy, endpoint: EndpointConfig | None, max_tokens: int, temperature: float
) -> Writer | None:
    """None for the model-free kinds."""

    async def write(prompt: str, seed: int) -> str:
        if kind == "endpoint":
            assert endpoint
            written = await OpenAIClient(endpoint).complete(prompt, max_tokens, temperature, seed)
            return split_reasoning(written)[1].strip()
        reply = await policy.open(Sampling(temperature), seed).reply([Message("user", prompt)], ReplyShape(max_tokens))
        return reply.text.strip() if reply else ""

    return write if kind in ("policy", "endpoint") else None


async def objection(judge: Writer, question: str, seed: int) -> str | None:
    """The judge's reason to reject, or None if it clearly accepts. An unclear answer rejects."""
    answer = await judge(question, seed)
    if re.match(r"\W*ACCEPT\b", answer, re.IGNORECASE) and "REJECT" not in answer:
        return None
    return f"the judge said: {answer[:300] or 'nothing'}"
