"""What a self-steered run decides between stages, as pure functions of its evidence."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.stats import binomtest

from ...configs.steering import SteerConfig
from ..run.records import Decision

_GROWTH = ("evolve", "rig")
_HOPELESS = 3  # stages rolled back in a row


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    episodes: float = 0.0

    def fits(self, steer: SteerConfig, spent: "Cost") -> bool:
        """Whether the budget has room for this as well. A budget that is spent has room for nothing."""
        limits = ((steer.max_minutes or 0) * 60, steer.max_episodes)
        parts = zip(limits, (spent.seconds, spent.episodes), (self.seconds, self.episodes), strict=True)
        return all(not limit or (used < limit and used + more <= limit) for limit, used, more in parts)


@dataclass(frozen=True)
class PastStage:
    """A finished stage."""

    kind: str
    gaining: bool = True
    """False if it ended no better on validation than it began, or had stopped gaining."""
    rolled_back: bool = False


@dataclass(frozen=True)
class RunProgress:
    past: Sequence[PastStage]
    validation: float
    """The present model's pass rate."""
    training: float | None
    """The mean over the pool's families of their latest pass rates, once most have been tried."""
    spent: Cost
    least: Mapping[str, Cost]
    """By kind on offer, the least that a useful stage would cost."""


def judge(before: Mapping[str, float], after: Mapping[str, float], steer: SteerConfig) -> Decision:
    """Rolls back only on a one-sided McNemar test, so that noise alone seldom throws work away."""
    shared = [name for name in before if name in after]
    gained, lost = (sum(b[name] > a[name] for name in shared) for a, b in ((before, after), (after, before)))
    p = float(binomtest(lost, gained + lost, alternative="greater").pvalue) if gained + lost else 1.0
    old, new = (fmean(side[name] for name in shared or side) for side in (before, after))
    numbers = {"before": old, "after": new, "n": len(shared), "gained": gained, "lost": lost, "p_worse": p}
    change = f"validation went from {old:.1%} to {new:.1%} ({gained} tasks gained, {lost} lost, p = {p:.2g} for harm)"
    if p < steer.worse_below_p:
        return Decision("rollback", f"rolled back: {change}", numbers)
    return Decision("keep", f"kept: {change}", numbers)


def choose(evidence: RunProgress, steer: SteerConfig) -> tuple[str | None, Decision]:
    """The next stage's kind, or None to end the run."""
    numbers = {
        "validation": evidence.validation,
        "training": evidence.training,
        "minutes": evidence.spent.seconds / 60,
        "episodes": evidence.spent.episodes,
    }
    trained = [stage for stage in evidence.past if stage.kind not in _GROWTH]
    if len(trained) >= _HOPELESS and all(stage.rolled_back for stage in trained[-_HOPELESS:]):
        return None, Decision("end", f"{_HOPELESS} stages in a row were rolled back; lower the learning rates", numbers)
    wanted, reason = _preference(evidence, steer)
    if not (offered := [kind for kind in wanted if kind in evidence.least]):
        return None, Decision("end", f"{reason}, and the recipe has no {' or '.join(wanted)} stage", numbers)
    if not (affordable := [kind for kind in offered if evidence.least[kind].fits(steer, evidence.spent)]):
        return None, Decision("end", "what is left of the budget is too little for another stage", numbers)
    if (kind := affordable[0]) != wanted[0]:
        reason += f"; {wanted[0]} {'would not fit the budget' if wanted[0] in offered else 'is not in the recipe'}"
    return kind, Decision("start", f"{kind} is next: {reason}", numbers)


def _preference(evidence: RunProgress, steer: SteerConfig) -> tuple[list[str], str]:
    last = evidence.past[-1] if evidence.past else None
    growth = _least_recent(_GROWTH, evidence.past)
    rate = f"the model passes {evidence.validation:.1%} of validation"
    if last and last.kind in _GROWTH:
        return ["rpr", "rsr"], "the pool has changed, and is yet to be trained on"
    if evidence.training is not None and evidence.training >= steer.mastered:
        return growth, f"the pool is mastered, with {evidence.training:.1%} of training episodes passed"
    if evidence.validation < steer.few_successes:
        wanted, reason = ["rsr", "rpr"], f"there are few successes, as {rate}"
    else:
        wanted, reason = ["rpr", "rsr"], f"outcomes are mixed, as {rate}"
    if [stage.gaining for stage in evidence.past[-2:]] == [False, False] and set(growth) & evidence.least.keys():
        return [*growth, *wanted], f"neither of the last two stages gained, and {rate}"
    if last and not last.gaining and last.kind == wanted[0]:
        reason += f", but {last.kind} {'was rolled back' if last.rolled_back else 'has stopped gaining'}"
        wanted.reverse()
    return wanted, reason


def _least_recent(kinds: Collection[str], past: Sequence[PastStage]) -> list[str]:
    latest = {stage.kind: index for index, stage in enumerate(past)}
    return sorted(kinds, key=lambda kind: latest.get(kind, -1))
