"""95% intervals for a pass rate, and for the difference of two on the same tasks."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance, stdev

from scipy.stats import binomtest, t, ttest_ind

_Z = 1.959964


def wilson(passes: float, n: float) -> tuple[float, float]:
    centre, margin = passes + _Z**2 / 2, _Z * math.sqrt(passes * (n - passes) / n + _Z**2 / 4)
    return (centre - margin) / (n + _Z**2) if passes else 0.0, (centre + margin) / (n + _Z**2) if passes < n else 1.0


def clustered_wilson(rates: Sequence[float], attempts: int) -> tuple[float, float]:
    """For the mean of tasks' pass rates. Attempts at one task count for less the more alike they end."""
    mean, spread = fmean(rates), pvariance(rates)
    if mean in (0, 1):
        n = float(len(rates))
    else:
        n = min(attempts, len(rates) * mean * (1 - mean) / spread) if spread else attempts
    return wilson(mean * n, n)


def pass_at(k: int, passes: int, attempts: int) -> float:
    """The chance that k of the attempts, drawn without replacement, hold a pass."""
    return 1 - math.comb(attempts - passes, k) / math.comb(attempts, k)


def paired_difference(before: Sequence[float], after: Sequence[float]) -> dict[str, object]:
    """The gain in tasks' pass rates. With one attempt each, this is Agresti and Min's interval and McNemar's test."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    gained, lost = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    # Half a pair in each of the four cells keeps the interval honest when few tasks change.
    n, total = len(changes) + 2, math.fsum(changes)
    margin = _Z * math.sqrt(math.fsum(change**2 for change in changes) + 1 - total**2 / n) / n
    return {
        "gain": total / len(changes),
        "ci95": [max(-1.0, total / n - margin), min(1.0, total / n + margin)],
        "gained": gained,
        "lost": lost,
        "p": float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0,
    }


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval for a mean. It takes two values or more."""
    if len(values) < 2:
        return None
    margin = float(t.ppf(0.975, len(values) - 1)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - margin, fmean(values) + margin


def welch_interval(before: Sequence[float], after: Sequence[float]) -> tuple[float, float] | None:
    """For the difference of the means of two independent samples."""
    if min(len(before), len(after)) < 2:
        return None
    if not (stdev(before) or stdev(after)):
        return (after[0] - before[0],) * 2
    low, high = ttest_ind(after, before, equal_var=False).confidence_interval()
    return float(low), float(high)
