"""Which families of tasks have the most to teach."""

from ...envs.pool.pool import Pool


def smoothed_rate(passes: int, attempts: int) -> float:
    """A pass rate that is never 0 or 1, and is a half before any attempt."""
    return (passes + 0.5) / (attempts + 1)


def chances_of_contrast(pool: Pool, rollouts: int, retries: int) -> dict[str, float]:
    """By family, the chance that a task gets both a pass and a failure. A lone rollout counts as two."""
    first = rollouts if retries else max(2, rollouts)
    rates = {family: smoothed_rate(*pool.recent(family)) for family in pool.families}
    return {family: 1 - rate**first - (1 - rate) ** (first * 2**retries) for family, rate in rates.items()}
