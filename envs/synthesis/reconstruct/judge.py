"""Whether a workspace has enough in it for its task. The judge can read and search, and has no way to write."""

from pydantic import BaseModel, Field

from .agent import TURNS, History, WorkspaceAgent, shortened
from .dropped import Dropped
from .environment import WorkspaceEnvironment
from .replay.workspace import Workspace


class Judgement(BaseModel):
    read: list[str] = Field([], max_length=8, description="Paths to read first.")
    search: list[str] = Field([], max_length=8, description="Plain texts to look for first.")
    sufficient: bool | None = Field(None, description="Null while you still read or search.")
    reason: str = ""


async def judge(env: WorkspaceEnvironment, agent: WorkspaceAgent) -> None:
    """Raises Dropped unless it suffices."""
    history: History = []
    for left in reversed(range(TURNS)):
        reply = await agent.ask("judge", env, Judgement, _says_something, history=history, left=left)
        if reply.sufficient:
            return
        if reply.sufficient is not None:
            raise Dropped("the judge finds it insufficient", reply.reason)
        history += [(f"read {path}", _read(env.workspace, path)) for path in reply.read]
        history += [(f"search {text}", _search(env.workspace, text)) for text in reply.search]
    raise Dropped("the author did not finish", f"the judge was still reading after {TURNS} turns")


def _says_something(reply: Judgement) -> None:
    if reply.sufficient is None and not reply.read and not reply.search:
        raise ValueError("read, search, or say whether it is sufficient")


def _read(workspace: Workspace, path: str) -> str:
    texts = (file.text for file in workspace.shown if workspace.absolute(file.path) == workspace.absolute(path))
    return shortened(next(texts, "No text is known at this path."), 12_000)


def _search(workspace: Workspace, text: str) -> str:
    lines = ((file.path, *numbered) for file in workspace.shown for numbered in enumerate(file.text.split("\n"), 1))
    hits = [f"{path}:{number}:{line}" for path, number, line in lines if text in line]
    return shortened("\n".join(hits) or "No match.")
