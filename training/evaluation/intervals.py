"""95% intervals for a pass rate, and for the difference of two on the same tasks."""

import math
from collections.abc import Sequence

from scipy.stats import binomtest


def wilson(passes: int, n: int) -> tuple[float, float]:
    interval = binomtest(passes, n).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def paired_difference(before: Sequence[bool], after: Sequence[bool]) -> dict[str, object]:
    """The gain from `before` to `after`, with Agresti and Min's interval and McNemar's exact test."""
    pairs = list(zip(before, after, strict=True))
    gained, lost = pairs.count((False, True)), pairs.count((True, False))
    # Half a pair in each of the four cells keeps the interval honest when few tasks change.
    n = len(pairs) + 2
    centre = (gained - lost) / n
    margin = 1.959964 * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / n) / n
    return {
        "gain": (gained - lost) / len(pairs),
        "ci95": [max(-1.0, centre - margin), min(1.0, centre + margin)],
        "gained": gained,
        "lost": lost,
        "p": float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0,
    }
