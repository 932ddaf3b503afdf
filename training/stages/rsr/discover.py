"""Discovery: attempts under several scaffolds, of which the verified successes are kept."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, product

from ....configs.endpoints import EndpointConfig
from ....configs.harness import OWN_LOOP, OWN_NAME
from ....configs.plugins import resolve
from ....configs.stages import DiscoveryConfig
from ....envs.llm.openai_api import describe_counts
from ....envs.pool.pool import Pool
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
from ..curriculum import chances_of_contrast
from ..solutions import guided_job
from .openings import Opening, openings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Success:
    task: Task
    episode: Episode
    retries: int = 0
    """How many retries it took, which shows how much it has to teach."""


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
    if config.hints and set(kinds) == {Scaffold}:
        _log.warning("%s: the plain scaffold shows no hints; add state-machine to discovery.scaffolds", context.name)
    examples = {kind: _examples(kind, config, context) for kind in kinds}
    settings = cycle(product(config.harness or context.recipe.rollout.harnesses, kinds))
    found: list[Success] = []
    with context.recorder.progress(f"{context.name} discovery", config.attempts) as advance:
        for number in range(config.rounds):
            weights = _weights(config, context.pool, found)
            if weights and not any(weights.values()):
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
            passed = _play(jobs, "discovery", context, funnel, advance)
            found += passed
            starts = _openings(found, context) if config.openings else {}
            found += _retry(_unsolved(jobs, passed), config.retries, starts, context, funnel)
    if teacher:
        counts = sum(context.hardware.ranks.gather(teacher.client.counts), Counter())
        funnel.update({f"teacher_requests/{name}": counts[name] for name in teacher.client.counts})
        if counts["rate_limited"] or counts["failed"]:
            _log.warning("%s: the teacher's requests: %s", context.name, describe_counts(counts))
    return found


def _weights(config: DiscoveryConfig, pool: Pool, found: Sequence[Success]) -> dict[str, float] | None:
    weights = chances_of_contrast(pool, 1, config.retries) if config.favour_mixed else None
    if not (enough := config.enough_per_family):
        return weights
    have = Counter(success.task.family for success in found)
    return {family: max(0, enough - have[family]) * (weights[family] if weights else 1) for family in pool.families}


def _play(
    jobs: Sequence[Job], phase: str, context: StageContext, funnel: Counter[str], advance: Callable[[], None]
) -> list[Success]:
    episodes, found = context.collector.play(jobs, advance), []
    for job, episode in zip(jobs, episodes, strict=True):
        success = episode.trajectory.verdict.success and bool(episode.trajectory.turns)
        for suffix in ("", f"/{episode.trajectory.scaffold}"):
            funnel.update({f"attempts{suffix}": 1, f"successes{suffix}": int(success)})
        if success:
            found.append(Success(job.task, episode))
    context.recorder.log(phase, episode_metrics(episodes))
    return found


def _openings(found: Sequence[Success], context: StageContext) -> dict[str, Opening]:
    own = (each.episode for each in found if each.episode.trajectory.harness in ("", OWN_NAME))
    plain = [episode for episode in own if episode.trajectory.scaffold == Scaffold.name]
    return context.hardware.ranks.on_main_process(lambda: openings(plain))


def _retry(
    failed: Sequence[Job], retries: int, starts: Mapping[str, Opening], context: StageContext, funnel: Counter[str]
) -> Iterator[Success]:
    """Each retry doubles the attempts at the tasks that have no success yet. A task keeps one success."""
    for retry in range(1, retries + 1):
        if not failed:
            return
        attempts = range(2 ** (retry - 1), 2**retry)
        jobs = [
            _again(job, context.seed("retry", job.seed, n), starts.get(job.task.family) if n % 2 else None)
            for job in failed
            for n in attempts
        ]
        passed = _play(jobs, "retry", context, funnel, lambda: None)
        yield from {success.task.name: replace(success, retries=retry) for success in passed}.values()
        failed = _unsolved(failed, passed)


def _again(job: Job, seed: int, opening: Opening | None) -> Job:
    if opening and job.harness == OWN_LOOP:
        return guided_job(job.task, seed, replace(job.sampling, forced=(opening,)), from_reference=False)
    return replace(job, seed=seed)


def _unsolved(jobs: Sequence[Job], passed: Sequence[Success]) -> list[Job]:
    solved = {success.task.name for success in passed}
    return [job for job in jobs if job.task.name not in solved]


def _examples(kind: type[Scaffold], config: DiscoveryConfig, context: StageContext) -> list[Message]:
    def scaffold_for(example: Trajectory, hints: Sequence[str]) -> Scaffold:
        return kind(hints if config.hints else ())

    return demonstrate(context.rollouts.protocol, scaffold_for) if config.examples else []
