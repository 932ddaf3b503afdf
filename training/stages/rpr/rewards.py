"""Gives the recipe's reward all that it needs to know of a step's episodes."""

from collections.abc import Sequence

from ....configs.stages import RprConfig
from ....rewards.divisors import Divisors
from ....rewards.functions import CountedTrajectory
from ....rewards.scorer import Scorer
from ...rollout.episode import Episode
from ...stage import StageContext


class Rewards:
    def __init__(self, config: RprConfig, context: StageContext) -> None:
        scale = config.length_scale or context.recipe.rollout.max_reply_tokens
        self._scorer = Scorer(config.reward, f"{context.name}: reward", config.length_penalty, scale)
        self._pool, self.divisors = context.pool, Divisors({}, config.divisors)

    def score(self, episodes: Sequence[Episode]) -> list[float]:
        pool, played = self._pool, list(map(_counted, episodes))
        self.divisors.measure(pool.checks_by_family, (each.family for each in played))
        # A chain adds the checks of other tasks to those that the gate counted.
        return self._scorer.score(
            [(t, self.divisors.of(t.family), 0 if "chain" in t.wrappers else pool.checks_of(t.task)) for t in played]
        )


def _counted(episode: Episode) -> CountedTrajectory:
    return CountedTrajectory(
        **vars(episode.trajectory),
        turn_tokens=episode.counts.replies,
        context_tokens=episode.counts.context,
    )
