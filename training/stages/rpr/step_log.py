"""Records the episodes and metrics of each RPR step, and sounds any alarm that they call for."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ...algorithms.advantages import Estimate
from ...algorithms.batch import Batch
from ...rollout.episode import Episode
from ...rollout.metrics import Metrics, episode_metrics, prefixed
from ...stage import StageContext
from ...steering.alarms import Alarms

_log = logging.getLogger(__name__)


class StepLog:
    def __init__(self, context: StageContext) -> None:
        self._context, self._alarms = context, Alarms(context.recorder.rows)

    @contextmanager
    def step(self, phase: str, episodes: Sequence[Episode]) -> Iterator[None]:
        context, recorder = self._context, self._context.recorder
        self._metrics, self._notes = episode_metrics(episodes), dict[Episode, dict[str, Any]]()
        try:
            yield
        finally:  # the episodes of a step that failed are the evidence
            context.collector.write(episodes, self._notes)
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
        total = math.fsum(rewards.values())
        failures = math.fsum(reward for episode, reward in rewards.items() if not episode.trajectory.verdict.success)
        self.add({"reward": total / len(rewards), "failures_reward_share": failures / total if total else None})
        self.add({"staleness": self._context.models.version - int(batch.versions.min())})

    def add_values(self, batch: Batch, estimate: Estimate) -> None:
        if estimate.values is not None and batch.ranks.is_main_process:
            for episode, values in zip(batch.episodes, batch.at_turns(estimate.values), strict=True):
                self._notes[episode]["values"] = values
