"""Records the episodes and metrics of each RPR step, and sounds any alarm that they call for."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import asdict
from statistics import fmean
from typing import Any

from ...algorithms.advantages import Estimate
from ...algorithms.batch import Batch
from ...rollout.episode import Episode
from ...rollout.metrics import Metrics, episode_metrics, prefixed
from ...run.records import FamiliesRecord
from ...stage import StageContext
from ...steering.alarms import Alarms
from .guidance import Guidance, is_guided

_log = logging.getLogger(__name__)
_COUNTS = ("episodes", "errors", "error_retries", "tampered")


class StepLog:
    def __init__(self, context: StageContext, guidance: Guidance | None) -> None:
        self._context, self._guidance, self._alarms = context, guidance, Alarms(context.recorder.rows)

    @contextmanager
    def step(self, phase: str, episodes: Sequence[Episode], retries: Set[Episode]) -> Iterator[None]:
        """Guided episodes and retries do not measure the policy, so only the counts include them."""
        context, recorder = self._context, self._context.recorder
        self._measured = [episode for episode in episodes if not (is_guided(episode) or episode in retries)]
        self._metrics, self._notes = episode_metrics(self._measured), dict[Episode, dict[str, Any]]()
        self.add({name: count for name, count in episode_metrics(episodes).items() if name in _COUNTS})
        if retries:
            passes = [episode.trajectory.verdict.success for episode in retries]
            self.add({"retries/episodes": len(passes), "retries/pass_rate": fmean(passes)})
        if self._guidance:
            passes = [episode.trajectory.verdict.success for episode in filter(is_guided, episodes)]
            played = {"episodes": len(passes), "pass_rate": fmean(passes) if passes else None}
            self.add(prefixed("guidance", played | self._guidance.metrics()))
        try:
            yield
        finally:  # the episodes of a step that failed are the evidence
            context.collector.write(episodes, self._notes)
        recorder.write("families", [self._by_family(self._measured).as_dict()])
        drawn = context.pool.metrics(dict.fromkeys(episode.trajectory.task for episode in episodes))
        recorder.log(phase, self._metrics | prefixed("pool", drawn))
        for alarm in self._alarms.after(recorder.metrics.rows[-1]):
            recorder.write("alarms", [asdict(alarm)])
            _log.warning("%s: %s. Likely cause: %s. Remedy: %s.", context.name, alarm.text, alarm.cause, alarm.remedy)

    def add(self, metrics: Metrics) -> None:
        self._metrics |= metrics

    def add_rewards(self, batch: Batch) -> None:
        rewards = dict(zip(batch.episodes, batch.rewards.tolist(), strict=True))
        self._notes = {episode: {"reward": reward} for episode, reward in rewards.items()}
        rewards = {episode: rewards[episode] for episode in self._measured if episode in rewards}
        if not rewards:
            return
        total = math.fsum(rewards.values())
        failures = math.fsum(reward for episode, reward in rewards.items() if not episode.trajectory.verdict.success)
        self.add({"reward": total / len(rewards), "failures_reward_share": failures / total if total else None})
        self.add({"staleness": self._context.models.version - int(batch.versions[batch.sampled].min())})

    def add_values(self, batch: Batch, estimate: Estimate) -> None:
        if estimate.values is not None and batch.ranks.is_main_process:
            for episode, values in zip(batch.episodes, batch.at_turns(estimate.values), strict=True):
                self._notes[episode]["values"] = values

    def _by_family(self, episodes: Sequence[Episode]) -> FamiliesRecord:
        graded = [episode.trajectory for episode in episodes if episode.trajectory.verdict.outcome != "error"]
        entries, helps = self._context.pool.entries, defaultdict(list)
        for name, share in self._guidance.help.items() if self._guidance else ():
            if name in entries:
                helps[entries[name].family].append(share)
        return FamiliesRecord(
            attempts=Counter(attempt.family for attempt in graded),
            passes=Counter(attempt.family for attempt in graded if attempt.verdict.success),
            help={family: round(fmean(shares), 3) for family, shares in helps.items()},
        )
