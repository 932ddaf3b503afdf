"""Within a stage of a self-steered run: which step is the best, and when to stop."""

from statistics import fmean

from ...configs.steering import SteerConfig
from ..evaluation.evaluator import Evaluator
from ..run.metrics import MetricsLogger, episodes_of
from ..run.records import Decision
from .decisions import Cost


class EarlyStopping:
    def __init__(self, steer: SteerConfig | None, evaluator: Evaluator) -> None:
        self._steer, self._evaluator = steer, evaluator
        self.rates: dict[int, float] = {}
        """The pass rate on validation, by step."""

    def state_dict(self) -> list[tuple[int, float]]:
        return list(self.rates.items())

    def load_state_dict(self, state: list[tuple[int, float]]) -> None:
        self.rates = dict(state)

    @property
    def best_step(self) -> int | None:
        """Of equals, the latest."""
        return max(self.rates, key=lambda step: (self.rates[step], step), default=None)

    def validate(self, step: int) -> None:
        self.rates[step] = fmean(attempt.passed for attempt in self._evaluator.validate(f"step {step}"))

    def reason_to_stop(self, step: int, step_cost: Cost) -> Decision | None:
        if not (steer := self._steer):
            return None
        rates = [fmean(self._evaluator.last_validation.values()), *self.rates.values()]
        if (stale := len(rates) - 1 - rates.index(max(rates))) >= steer.patience:
            text = f"stopped at step {step}: {stale} validations in a row have not bettered {max(rates):.1%}"
            return Decision("stop", text, {"step": step, "stale_validations": stale, "best": max(rates)})
        metrics, ranks = self._evaluator.collector.recorder.metrics, self._evaluator.collector.ranks
        rest = Cost(step_cost.seconds + evaluation_s(metrics), step_cost.episodes)
        used, rest = ranks.on_main_process(lambda: (spent(metrics), rest))
        if not rest.fits(steer, used):
            numbers = {"step": step, "minutes": used.seconds / 60, "episodes": used.episodes}
            return Decision("stop", f"stopped at step {step}: the budget has no room for another", numbers)
        return None


def spent(metrics: MetricsLogger) -> Cost:
    return Cost(metrics.seconds, episodes_of(metrics.rows))


def evaluation_s(metrics: MetricsLogger) -> float:
    """What a stage's end takes, which a budget must leave room for: two validations and the evaluation."""
    latest = {row["phase"]: row for row in metrics.rows}
    return latest["eval"].get("seconds/rollout", 0.0) + 2 * latest.get("validation", {}).get("seconds/validation", 0.0)
