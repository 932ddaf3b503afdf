"""Discovery: attempts under several scaffolds, of which the verified successes are kept."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product

from ....configs.endpoints import EndpointConfig
from ....configs.plugins import resolve
from ....configs.stages import DiscoveryConfig
from ....envs.llm.openai_api import describe_counts
from ....envs.tasks.task import Task
from ....envs.trajectory import Trajectory
from ...rollout.endpoint import EndpointPolicy
from ...rollout.episode import Episode
from ...rollout.examples import demonstrate
from ...rollout.loop import Job
from ...rollout.messages import Message, Sampling
from ...rollout.metrics import episode_metrics
from ...rollout.policy import Chat
from ...rollout.scaffolds import SCAFFOLDS, Scaffold
from ...run.trained_on import TEACHER
from ...stage import StageContext

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Success:
    task: Task
    episode: Episode


class _Teacher(EndpointPolicy):
    def __init__(self, endpoint: EndpointConfig, context: StageContext) -> None:
        super().__init__(endpoint, context.recipe.rollout)
        self._context = context

    def open(self, sampling: Sampling, seed: int) -> Chat:
        self._context.recorder.note_teacher(TEACHER)
        return super().open(sampling, seed)


def discover(config: DiscoveryConfig, context: StageContext, funnel: Counter[str]) -> list[Success]:
    """With `enough_per_family`, each round goes to the families that still lack successes."""
    if not config.attempts:
        return []
    endpoint = context.recipe.endpoint
    teacher = _Teacher(endpoint, context) if config.teacher and endpoint else None
    sampling = Sampling(config.temperature)
    kinds = [resolve(name, SCAFFOLDS, "discovery.scaffolds") for name in config.scaffolds]
    examples = {kind: _examples(kind, config, context) for kind in kinds}
    settings = cycle(product(config.harness or context.recipe.rollout.harnesses, kinds))
    found: list[Success] = []
    with context.recorder.progress(f"{context.name} discovery", config.attempts) as advance:
        for number in range(config.rounds):
            weights = None
            if config.enough_per_family:
                have = Counter(success.task.family for success in found)
                weights = {family: max(0, config.enough_per_family - have[family]) for family in context.pool.families}
                if not any(weights.values()):
                    break
            size = len(range(number, config.attempts, config.rounds))
            jobs = []
            for draw, task in enumerate(context.pool.draw(size, context.seed("discovery", number), weights)):
                (harness, kind), task = next(settings), task.bare  # a wrapper's hints would stay in the SFT data
                seed = context.seed("discovery", number, task.name, draw)
                scaffold = partial(kind, task.hints if config.hints else ())
                jobs.append(Job(task, seed, sampling, scaffold, examples[kind], config.max_turns, teacher, harness))
            if number + 1 < config.rounds:
                following = len(range(number + 1, config.attempts, config.rounds))
                context.pool.look_ahead(following, context.seed("discovery", number + 1), weights)
            episodes = context.collector.play(jobs, advance)
            for job, episode in zip(jobs, episodes, strict=True):
                success = episode.trajectory.verdict.success and bool(episode.trajectory.turns)
                for suffix in ("", f"/{episode.trajectory.scaffold}"):
                    funnel.update({f"attempts{suffix}": 1, f"successes{suffix}": int(success)})
                if success:
                    found.append(Success(job.task, episode))
            context.recorder.log("discovery", episode_metrics(episodes))
    if teacher:
        counts = sum(context.hardware.ranks.gather(teacher.client.counts), Counter())
        funnel.update({f"teacher_requests/{name}": counts[name] for name in teacher.client.counts})
        if counts["rate_limited"] or counts["failed"]:
            _log.warning("%s: the teacher's requests: %s", context.name, describe_counts(counts))
    return found


def _examples(kind: type[Scaffold], config: DiscoveryConfig, context: StageContext) -> list[Message]:
    def scaffold_for(example: Trajectory, hints: Sequence[str]) -> Scaffold:
        return kind(hints if config.hints else ())

    return demonstrate(context.rollouts.protocol, scaffold_for) if config.examples else []
