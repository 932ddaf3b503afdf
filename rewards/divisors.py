"""Each family's divisor, measured from how many checks its tasks have."""

from collections.abc import Mapping, Sequence

import numpy as np

from .functions import FamilyStatistics


class Divisors:
    """Measured once, so they stay frozen for as long as a stage keeps this object."""

    def __init__(self, checks: Mapping[str, Sequence[int]], chosen: Mapping[str, float]) -> None:
        reported = {family: [count for count in counts if count] for family, counts in checks.items()}
        everything = [count for counts in reported.values() for count in counts]
        self._fallback = _p90(everything) if everything else 1.0
        self.by_family = {family: _p90(counts) for family, counts in reported.items() if counts} | dict(chosen)

    def of(self, family: str) -> FamilyStatistics:
        return FamilyStatistics(self.by_family.get(family, self._fallback))


def _p90(counts: Sequence[int]) -> float:
    return float(np.percentile(counts, 90))
