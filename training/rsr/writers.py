"""The language model that plans and judges: the policy itself, or an endpoint."""

import re
from collections.abc import Awaitable, Callable

from ...configs.schema import Endpoint
from ...envs.author.client import complete
from ..rollout.policy import Policy, ReplyShape, Sampling

Writer = Callable[[str, int], Awaitable[str]]  # (prompt, seed) -> reply


def make_writer(
    kind: str | None, policy: Policy, endpoint: Endpoint | None, max_tokens: int, temperature: float
) -> Writer | None:
    """None for the model-free kinds."""

    async def write(prompt: str, seed: int) -> str:
        if kind == "endpoint":
            assert endpoint
            text = await complete(endpoint, prompt, max_tokens, temperature, seed)
        else:
            reply = await policy.open("", (), Sampling(temperature), seed).reply(prompt, "", ReplyShape(max_tokens))
            text = reply.text if reply else ""
        return text.rpartition("</think>")[2].strip()

    return write if kind in ("policy", "endpoint") else None


async def objection(judge: Writer, question: str, seed: int) -> str | None:
    """The judge's reason to reject, or None if it clearly accepts. An unclear answer rejects."""
    answer = await judge(question, seed)
    if re.match(r"\W*ACCEPT\b", answer, re.IGNORECASE) and "REJECT" not in answer:
        return None
    return f"the judge said: {answer[:300] or 'nothing'}"
