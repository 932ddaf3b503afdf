"""Calls a reward, which may be the user's own, and holds it to giving a number."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..configs.errors import UserError
from ..configs.plugins import REWARD, Plugin
from ..envs.trajectory import Turn, Verdict
from .functions import REWARDS, CountedTrajectory, FamilyStatistics, brevity

_log = logging.getLogger(__name__)
_LARGEST = 1e18  # the critic's loss squares it, in fp32
_TURN = Turn("```bash\nls\n```", ("ls",), "notes.txt")


class Scorer:
    def __init__(self, name: str, key: str, length_penalty: float = 0.0, length_scale: int = 1) -> None:
        """`key` is where the user named the reward."""
        self._reward, self._penalty, self._scale = Plugin(name, REWARDS, key, REWARD), length_penalty, length_scale

    def try_out(self) -> None:
        def reward(verdict: Verdict) -> float:
            played = CountedTrajectory("task", "family", "List the files.", "plain", (_TURN,), "claimed", verdict)
            return self._call(replace(played, turn_tokens=(8,), context_tokens=40), FamilyStatistics(3.0))

        if (success := reward(Verdict("pass", 3, 3))) < (failure := reward(Verdict("fail", 1, 3))):
            message = "%s gives a failure %g and a success only %g, so it would teach the model to fail"
            _log.warning(message, self._reward.named, failure, success)

    def score(self, episodes: Sequence[tuple[CountedTrajectory, FamilyStatistics, int]]) -> list[float]:
        """Each comes with how many checks its task has, or 0. One that tampered gets the lowest reward of them all."""
        rewards = [self._call(replace(t, verdict=_credited(t.verdict, n)), family) for t, family, n in episodes]
        lowest = min(rewards)
        return [lowest if t.verdict.tampered else r for (t, _, _), r in zip(episodes, rewards, strict=True)]

    def _call(self, trajectory: CountedTrajectory, family: FamilyStatistics) -> float:
        verdict = trajectory.verdict
        value = self._reward(verdict, family, trajectory=trajectory)
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            if not isinstance(value, str | bytes) and abs(number := float(value)) < _LARGEST:
                return number + self._penalty * brevity(verdict, family, trajectory=trajectory, scale=self._scale)
        raise UserError(
            f"{self._reward.named} returned {value!r:.80} for a {verdict.outcome} with {verdict.passed} of "
            f"{verdict.total} checks; make it return a finite number below {_LARGEST:g}, and the same command goes on"
        )


def _credited(verdict: Verdict, checks: int) -> Verdict:
    """With no more checks than the task has, and with none passed after tampering."""
    total = min(verdict.total, checks or verdict.total)
    if verdict.tampered:
        return replace(verdict, outcome="fail", passed=0, total=total)
    return replace(verdict, passed=min(verdict.passed, total), total=total)
