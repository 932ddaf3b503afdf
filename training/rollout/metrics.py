"""The metrics of a batch of episodes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from .episode import Episode

Metrics = dict[str, float | None]


def episode_metrics(episodes: Sequence[Episode]) -> Metrics:
    """Every share is of all the episodes, so that errors and limits stay in the denominator."""
    if not episodes:
        return {"episodes": 0}
    attempts = [episode.trajectory for episode in episodes]
    stops = Counter(attempt.stop for attempt in attempts)
    return {
        "episodes": len(attempts),
        "pass_rate": fmean(attempt.verdict.success for attempt in attempts),
        "false_completions": fmean(a.stop == "claimed" and a.verdict.outcome == "fail" for a in attempts),
        "errors": sum(attempt.verdict.outcome == "error" for attempt in attempts),
        "tampered": sum(attempt.verdict.tampered for attempt in attempts),
        "error_retries": sum(episode.retries for episode in episodes),
        "turns": fmean(len(attempt.turns) for attempt in attempts),
        "reply_tokens": fmean(sum(episode.counts.replies) for episode in episodes),
        **{f"limit/{limit}": stops[limit] / len(attempts) for limit in ("turns", "tokens", "time", "sandbox")},
        **{
            f"harnesses/{name}/pass_rate": fmean(a.verdict.success for a in attempts if a.harness == name)
            for name in sorted({attempt.harness for attempt in attempts} - {""})
        },
    }


def prefixed(prefix: str, metrics: Mapping[str, float | None]) -> Metrics:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
