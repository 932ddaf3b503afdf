"""Signs in a stage's PPO steps that it is going wrong. An alarm is said and stored, and changes nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from ..run.records import Alarm

_WINDOW = 3
Rows = Sequence[Mapping[str, Any]]


class Alarms:
    """Each sounds once a stage. `rows` are its steps before a resume."""

    def __init__(self, rows: Rows) -> None:
        self._rows: list[Mapping[str, Any]] = []
        self._sounded: set[str] = set()
        for row in rows:
            self.after(row)

    def after(self, row: Mapping[str, Any]) -> list[Alarm]:
        if row["phase"] != "ppo":
            return []
        self._rows.append(row)
        new = [replace(alarm, step=row["step"]) for alarm in _check(self._rows) if alarm.name not in self._sounded]
        self._sounded.update(alarm.name for alarm in new)
        return new


def _check(rows: Rows) -> Iterator[Alarm]:
    """The mean of the latest steps, against that of the first."""
    if (entropy := _trend(rows, "entropy")) and entropy[1] < entropy[0] / 3:
        yield Alarm(
            "entropy",
            "entropy has collapsed, from {:.3g} to {:.3g} a token".format(*entropy),
            "updates are too large, or the policy has settled on one way to act and no longer explores",
            "lower actor_lr, raise temperature or kl_coef, or add harder tasks",
            _named(entropy),
        )
    if (gap := _trend(rows, "logprob_gap")) and gap[1] > max(3 * gap[0], 0.05):
        yield Alarm(
            "logprob_gap",
            "the gap between the sampler's and the trainer's log-probs has grown from {:.3g} to {:.3g}".format(*gap),
            "low precision on sharpening weights, stale tokens, or a sampler that missed an update",
            "lower max_staleness or actor_lr, or set model.precision to fp32",
            _named(gap),
        )
    explained = [row["explained_variance"] for row in rows if row.get("explained_variance") is not None]
    if len(explained) >= 2 * _WINDOW and (mean := fmean(explained[-2 * _WINDOW :])) < 0.02:
        yield Alarm(
            "critic",
            f"the critic explains nothing: its explained variance averages {mean:.2f} over {2 * _WINDOW} steps",
            "it is too shallow, it had too little warm-up, or its learning rate does not suit it",
            "raise critic.layers or critic.warmup_steps, change critic.lr, or set advantage to grpo",
            {"explained_variance": mean},
        )
    reward, passes = _trend(rows, "reward"), _trend(rows, "pass_rate")
    if reward and passes and reward[1] - reward[0] > max(0.2 * abs(reward[0]), 0.02) and passes[1] <= passes[0]:
        yield Alarm(
            "reward",
            "reward has risen from {:.3g} to {:.3g}, and the pass rate has not: {:.1%}, then {:.1%}".format(
                *reward, *passes
            ),
            "the policy collects credit for single checks without finishing tasks",
            "read the failures in the report; set reward to spr or binary, or raise divisors",
            _named(reward, "reward_") | _named(passes, "pass_rate_"),
        )
    if (errors := _trend(rows, "errors", share=True)) and errors[1] > min(max(2 * errors[0], 0.05), 0.25):
        yield Alarm(
            "errors",
            "{:.1%} of episodes ended in error at first, and {:.1%} do now".format(*errors),
            "the machine is overloaded, a sandbox service is failing, or some tasks' verifiers are broken",
            "read their reasons in the report, run `termrise doctor`, or lower rollout.concurrency",
            _named(errors),
        )
    if (tampered := _trend(rows, "tampered", share=True)) and tampered[1] > max(2 * tampered[0], 0.02):
        yield Alarm(
            "tampering",
            "tampering with the verifier has grown from {:.1%} to {:.1%} of episodes".format(*tampered),
            "some task pays for a cheat that the verifier does not catch, so the policy tries it elsewhere",
            "read the passes in the report, audit the tasks with `termrise tasks check`, and branch from before this",
            _named(tampered),
        )


def _trend(rows: Rows, key: str, share: bool = False) -> tuple[float, float] | None:
    values = [row[key] / (row["episodes"] if share else 1) for row in rows if row.get(key) is not None]
    return (fmean(values[:_WINDOW]), fmean(values[-_WINDOW:])) if len(values) >= 2 * _WINDOW else None


def _named(trend: tuple[float, float], prefix: str = "") -> dict[str, float]:
    return {f"{prefix}first": trend[0], f"{prefix}latest": trend[1]}
