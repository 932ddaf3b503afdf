"""The training tasks' reference solutions, played in their sandboxes as if the model had written them."""

import logging

from ...rollout.episode import Episode
from ...rollout.messages import Sampling
from ...stage import StageContext
from ..solutions import as_replies, guided_job, lenders, steps_of_reference

_log = logging.getLogger(__name__)


def play_references(per_family: int | None, context: StageContext) -> list[Episode]:
    """Those that pass. Every token is forced, so the model does no work."""
    pool, rollouts, jobs = context.pool, context.rollouts, []
    names = pool.admitted(sorted(lenders(pool, per_family, context.recipe.run.seed)))
    for task in map(pool.task, names):
        work, claims = as_replies(steps_of_reference(task), rollouts.protocol, rollouts.policy.template)
        if work:
            seed, sampling = context.seed("reference", task.name), Sampling(1.0, forced=work + claims)
            jobs.append(guided_job(task, seed, sampling, from_reference=True))
    with context.recorder.progress(f"{context.name} references", len(jobs)) as advance:
        passed = [episode for episode in context.collector.play(jobs, advance) if episode.trajectory.verdict.success]
    context.recorder.log("references", {"tasks": len(names), "episodes": len(jobs), "passed": len(passed)})
    for count, problem in (
        (len(names) - len(jobs), "have no reference that is one shell script and fits rollout.max_reply_tokens"),
        (len(jobs) - len(passed), "have a reference that fails when it is typed in"),
    ):
        if count:
            _log.warning("%s: %d of %d tasks %s, and are left out", context.name, count, len(names), problem)
    return passed
