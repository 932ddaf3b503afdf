"""Each family's divisor, measured from how many checks its tasks have."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .functions import FamilyStatistics


class Divisors:
    """`chosen` are the recipe's own. A family without counts gets the divisor of all the others together."""

    def __init__(self, checks: Mapping[str, Sequence[int]], chosen: Mapping[str, float]) -> None:
        self._chosen = chosen
        self.load_state_dict(checks)

    def state_dict(self) -> dict[str, Sequence[int]]:
        return self._checks

    def load_state_dict(self, state: Mapping[str, Sequence[int]]) -> None:
        self._checks = dict(state)
        reported = {family: [count for count in counts if count] for family, counts in state.items()}
        everything = [count for counts in reported.values() for count in counts]
        self._fallback = _p90(everything) if everything else 1.0
        self.by_family = {family: _p90(counts) for family, counts in reported.items() if counts} | dict(self._chosen)

    def measure(self, gated: Mapping[str, Sequence[int]], families: Iterable[str]) -> None:
        """Counts arrive as tasks are gated. A family keeps those that it had when it was first scored with any."""
        new = {family: list(gated.get(family, ())) for family in families if not any(self._checks.get(family, ()))}
        self.load_state_dict(self._checks | new)

    def of(self, family: str) -> FamilyStatistics:
        return FamilyStatistics(self.by_family.get(family, self._fallback))


def _p90(counts: Sequence[int]) -> float:
    return float(np.percentile(counts, 90))
