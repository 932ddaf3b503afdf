"""Plays training tasks, and tells the pool, the gate and the record what came of them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...envs.pool.pool import Pool
from ..ranks import Ranks
from ..rollout.episode import Episode
from ..rollout.loop import Job
from ..rollout.policy import TokenPolicy
from ..rollout.scaffolds import Scaffold
from ..rollout.stream import RolloutFuture, Rollouts
from ..run.recorder import Recorder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collector:
    rollouts: Rollouts[TokenPolicy]
    pool: Pool
    recorder: Recorder
    ranks: Ranks
    on_passes: Callable[[Iterable[Episode], str], None]
    """A pass proves that a task without a reference solution can be solved."""
    seeds_repeat: bool = False
    """A user's stage may play the same seeds with other settings or weights, which the journal must tell apart."""

    def play(self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None) -> list[Episode]:
        """Returns one episode for each job, after writing them to the stage's episodes.jsonl."""
        label = ""
        if self.seeds_repeat:
            settings: list[object] = [(job.sampling, job.scaffold().name, job.examples, job.max_turns) for job in jobs]
            settings += [job.harness for job in jobs if job.harness]
            label = repr((self.rollouts.policy.sampler.version, settings))
        self.write(episodes := self.collect(jobs, self.rollouts.submit(jobs, on_done, label)), {})
        return episodes

    def collect(self, jobs: Sequence[Job], future: RolloutFuture[Episode]) -> list[Episode]:
        """Waits for jobs that were submitted earlier."""
        with self.recorder.timed("rollout"):
            episodes = future.result()
        for job, episode in zip(jobs, episodes, strict=True):
            helped = bool(job.examples) or episode.trajectory.scaffold != Scaffold.name
            self.pool.record(job.task, episode.trajectory.verdict.outcome, helped)
            if episode.trajectory.stop == "wrapper" and self.pool.unwrap(job.task.name):
                _log.warning("%s goes on without its wrappers: %s", job.task.name, episode.trajectory.verdict.reason)
        self.on_passes(episodes, self.recorder.name)
        return episodes

    def write(self, episodes: Sequence[Episode], notes: Mapping[Episode, dict[str, Any]]) -> None:
        """`notes` are further keys for an episode's row, such as its reward."""
        recorder, step = self.recorder, self.recorder.metrics.step
        if self.ranks.is_main_process:
            recorder.trained_on.add_tasks(map(self.pool.task, dict.fromkeys(e.trajectory.task for e in episodes)))
        recorder.write("episodes", ({"step": step, **notes.get(e, {}), **e.record()} for e in episodes))
        recorder.write_trajectories("episodes", episodes)
