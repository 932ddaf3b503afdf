"""The rewards. S is 1 when the whole verifier passes, and P counts the checks that passed."""

from collections.abc import Callable
from dataclasses import dataclass

from ..envs.trajectory import Trajectory, Verdict


@dataclass(frozen=True)
class FamilyStatistics:
    divisor: float
    """D: how many checks a task of this family has, at the 90th percentile."""


@dataclass(frozen=True)
class CountedTrajectory(Trajectory):
    """What a reward gets if it asks for `trajectory`: the attempt as text, and its length in tokens."""

    turn_tokens: tuple[int, ...] = ()
    """How many tokens the policy generated in each reply, with its reasoning. A summary's replies count too."""
    context_tokens: int = 0
    """The longest that its context grew, with prompts and observations."""

    @property
    def reply_tokens(self) -> int:
        return sum(self.turn_tokens)


Reward = Callable[..., float]


def binary(verdict: Verdict, family: FamilyStatistics) -> float:
    """S"""
    return float(verdict.success and not verdict.tampered)


def family_dense(verdict: Verdict, family: FamilyStatistics) -> float:
    """P / D, which can put a failure above a success. S without a valid report."""
    return _passed(verdict) / family.divisor if verdict.total else binary(verdict, family)


def success_prioritised(verdict: Verdict, family: FamilyStatistics) -> float:
    """S + P / (P + D): failures stay below 1, and successes at or above it. S without a valid report."""
    progress = _passed(verdict) / (_passed(verdict) + family.divisor)
    return binary(verdict, family) + min(progress, 1 - 1e-6)  # the quotient can round to 1


def brevity(verdict: Verdict, family: FamilyStatistics, *, trajectory: CountedTrajectory, scale: int) -> float:
    """S * L / (L + T), for T generated tokens. Only a success earns it, so giving up early never pays."""
    return binary(verdict, family) * scale / (scale + trajectory.reply_tokens)


def _passed(verdict: Verdict) -> int:
    """P"""
    return 0 if verdict.tampered else min(verdict.passed, verdict.total)


REWARDS: dict[str, Reward] = {"spr": success_prioritised, "fdr": family_dense, "binary": binary}
