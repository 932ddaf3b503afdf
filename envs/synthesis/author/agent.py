"""The loop. Each request stands alone, with the brief, the state, the agent's notes and the latest results."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, Field, create_model

from ....configs.sandbox import SandboxConfig
from ...digests import digest
from ...llm.client import LLMClient
from ...prompts import prompt
from ...seeds import derive_seed
from .files import cut

A = TypeVar("A", bound=BaseModel)
_HISTORY_CHARS, _OUTPUT_CHARS, _NOTES_CHARS = 40_000, 12_000, 3000


class Rejected(Exception):
    """The work is not good enough. The message says why, to the author and to the user. Its kind precedes a colon."""


class Reply(BaseModel):
    notes: str = Field(default="", description="What to remember. It replaces your last notes, unless it is empty.")
    commands: list[str] = Field(default=[], max_length=8, description="Shell commands to run.")


@dataclass(frozen=True)
class Result:
    action: str
    output: str
    ok: bool


class Tools(Protocol):
    shape: type[Reply]
    key: str
    """Stands for all that the tools can show at the start."""

    def describe(self) -> str:
        """How to use them, and the present state."""

    async def use(self, reply: Any) -> list[Result]: ...


@dataclass(frozen=True)
class Author:
    client: LLMClient
    sandbox: SandboxConfig
    seed: int

    def reseeded(self, *parts: str | int) -> "Author":
        return replace(self, seed=derive_seed(self.seed, *parts))

    async def ask(self, question: str, shape: type[A], check: Callable[[A], object] = id) -> A:
        """For a question that needs no tool."""
        return await self.client.ask(question, shape, self.seed, check)

    async def work(
        self,
        brief: str,
        tools: Tools,
        shape: type[A],
        accept: Callable[[A], Awaitable[None]] | None = None,
        repairs: int = 3,
        turns: int | None = None,
    ) -> A:
        """The first answer that `accept` does not reject. Raises Rejected.

        Outputs hold times and temporary names. So a reply is cached under what came before it without the outputs'
        text, and a resumed command finds it again.
        """
        allowed = left = turns or self.client.config.turns
        key, notes, history, rejections = digest(brief, tools.key), "", list[Result](), 0
        while left:
            left -= 1
            state = {"tools": tools.describe(), "notes": notes, "history": _latest(history), "left": left}
            question = prompt("author/turn", brief=brief, **state)
            reply: Any = await self.client.ask(question, _with_answer(tools.shape, shape), self.seed, _acts, key)
            notes, results = cut(reply.notes, _NOTES_CHARS) or notes, await tools.use(reply)
            outcome: list[object] = [result.ok for result in results]
            if reply.answer is not None and all(outcome):
                try:
                    await accept(reply.answer) if accept else None
                    return reply.answer
                except Rejected as rejected:
                    if (rejections := rejections + 1) > repairs:
                        raise Rejected(f"{rejected} (after {repairs} repairs)") from None
                    results.append(Result("Your answer was rejected, and you must repair it", str(rejected), False))
                    outcome.append(str(rejected).partition(":")[0])
                    left = max(left, (allowed + 1) // 2)
            elif reply.answer is not None:
                results.append(Result("Your answer was not taken", "One of the actions with it failed.", False))
            history += results
            key = digest(key, reply.model_dump_json(), outcome)
        raise Rejected(f"the author did not finish: it gave no answer in {allowed} turns")


@cache
def _with_answer(actions: type[Reply], answer: Any) -> type[Reply]:
    field = Field(default=None, description="Null until you have finished.")
    return create_model(f"{answer.__name__}Turn", __base__=actions, answer=(answer | None, field))


def _acts(reply: Reply) -> None:
    if not any(value for name, value in reply if name != "notes"):
        raise ValueError("it has neither an action nor an answer")


def _latest(history: Sequence[Result]) -> list[Result]:
    """Older results lose their output, and the oldest are left out."""
    room, shown = _HISTORY_CHARS, list[Result]()
    for result in reversed(history[-60:]):
        result = replace(result, action=cut(result.action, 1500), output=cut(result.output, _OUTPUT_CHARS))
        if (room := room - len(result.action) - len(result.output)) < 0:
            result = replace(result, action=cut(result.action, 100), output="[no longer shown]")
        shown.append(result)
    return shown[::-1]
