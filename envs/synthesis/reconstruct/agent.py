"""The author at work on one workspace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from ...llm.client import LLMClient
from ...prompts import prompt
from ...seeds import derive_seed
from .dropped import Dropped
from .environment import SandboxSession, WorkspaceEnvironment
from .replay.workspace import Found

TURNS = 6
_SHOWN_CHARACTERS, _LISTED_FILES, _OUTPUT_CHARACTERS = 24_000, 300, 3000
M = TypeVar("M", bound=BaseModel)
History = list[tuple[str, str]]


class Looking(BaseModel):
    commands: list[str] = Field([], max_length=8, description="To run first. Their output comes in the next message.")


L = TypeVar("L", bound=Looking)


@dataclass(frozen=True)
class WorkspaceAgent:
    author: LLMClient
    seed: int

    async def ask(
        self,
        question: str,
        env: WorkspaceEnvironment,
        shape: type[M],
        check: Callable[[M], object] = id,
        **values: Any,
    ) -> M:
        workspace = env.workspace
        known = {"workspace": workspace, "files": overview(workspace.files), "reference": bool(env.reference)}
        text = prompt(f"reconstruct/{question}", **known, **values)
        return await self.author.ask(text, shape, derive_seed(self.seed, question, values.get("attempt")), check)

    async def explore(
        self,
        question: str,
        env: WorkspaceEnvironment,
        scripts: Sequence[str],
        shape: type[L],
        check: Callable[[L], object],
        **values: Any,
    ) -> L:
        """The first reply that asks for no command. The commands run in one sandbox, after `scripts`."""
        history: History = []
        async with env.open(scripts) as session:
            for left in reversed(range(TURNS)):
                reply = await self.ask(
                    question, env, shape, lambda r: r.commands or check(r), history=history, left=left, **values
                )
                if not reply.commands:
                    return reply
                history += await outputs(session, reply.commands)
        raise Dropped("the author did not finish", f"{question}: still running commands after {TURNS} turns")


async def outputs(session: SandboxSession, commands: Sequence[str]) -> History:
    results = [await session.run(command) for command in commands]
    return [(c, f"{shortened(r.output)}\n[exit status {r.exit_code}]") for c, r in zip(commands, results, strict=True)]


def shortened(text: str, limit: int = _OUTPUT_CHARACTERS) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[... cut ...]\n{text[-limit // 2 :]}"


def overview(files: Sequence[Found]) -> list[tuple[Found, str | None]]:
    """Each file with its text, or with None once there is no more room. Those that were seen best come first."""
    room, shown = _SHOWN_CHARACTERS, list[tuple[Found, str | None]]()
    for file in sorted(files, key=lambda file: -min(len(file.text.split()), 200))[:_LISTED_FILES]:
        text = shortened(_without_gaps(file), _SHOWN_CHARACTERS // 3)
        fits = file.state != "named" and len(text) <= room
        shown.append((file, text if fits else None))
        room -= len(text) * fits
    return shown


def _without_gaps(file: Found) -> str:
    if file.state != "partial":
        return file.text
    return "\n".join(f"{number}: {line}" for number, line in enumerate(file.text.split("\n"), 1) if line)
