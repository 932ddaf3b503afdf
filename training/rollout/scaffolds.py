"""Scaffolds: the agent-side help around an episode. Their words are marked, so that RSR can strip them."""

import re
from collections.abc import Sequence

from ...envs.env import Env
from ...envs.trajectory import Turn
from ..prompts import prompt


class Scaffold:
    """The plain scaffold, which adds nothing. The others extend it. One object serves one episode."""

    name = "plain"
    finish = "exit"
    """The protocol's word for claiming completion."""
    privileged = False
    """Whether its help comes from the task's reference solution."""

    def __init__(self, hints: Sequence[str] = ()) -> None:
        self.hints = hints

    def opening(self) -> str:
        """Shown after the instruction."""
        return ""

    def after(self, turn: Turn) -> str:
        """Shown after the turn's observation."""
        return ""

    async def on_claim(self, env: Env) -> str | None:
        """None lets a claim of completion end the episode. Text sends the agent back to work."""
        return None


class Retry(Scaffold):
    """A claim runs the verifier. On failure the agent learns only that, and goes on in the same sandbox."""

    name = "retry"

    def opening(self) -> str:
        return prompt("rollout/hint", tools=self.hints) if self.hints else ""

    async def on_claim(self, env: Env) -> str | None:
        return prompt("rollout/retry") if (await env.verify()).outcome == "fail" else None


class StateMachine(Scaffold):
    """Keeps the workflow's state, and moves on only when a turn did what the state asks.

    The states are the task's hints, in order. Without hints they are inspect, act, check and finish.
    """

    name = "state-machine"

    def __init__(self, hints: Sequence[str] = ()) -> None:
        super().__init__(hints)
        self._states = [*hints, "exit"] if hints else ["inspect", "act", "check", "finish"]
        self._at = 0

    def opening(self) -> str:
        state = self._states[self._at]
        if self.hints:
            return prompt("rollout/hint", tools=[self.finish if self._finished else state])
        return prompt("rollout/phase", phase=state, finish=self.finish)

    def after(self, turn: Turn) -> str:
        state = self._states[self._at]
        if self.hints:
            # A hint that starts in lower case names a program, which the turn must have run.
            done = set(re.findall(r"^[a-z]\w*", state)) <= set(re.findall(r"\w+", " ".join(turn.commands)))
        else:
            done = state != "act"
        if done and not turn.failed and not self._finished:
            self._at += 1
        return self.opening()

    async def on_claim(self, env: Env) -> str | None:
        if not self.hints and self._states[self._at] == "act":
            self._at += 1
        return None if self._finished else self.opening()

    @property
    def _finished(self) -> bool:
        return self._at == len(self._states) - 1


class GuidedStart(Scaffold):
    """It adds no words, and only marks an episode whose first tokens are forced."""

    name = "guided-start"

    def __init__(self, privileged: bool) -> None:
        super().__init__()
        self.privileged = privileged


SCAFFOLDS: dict[str, type[Scaffold]] = {scaffold.name: scaffold for scaffold in (Scaffold, StateMachine, Retry)}
