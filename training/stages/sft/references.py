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
    context.recorder.log("references", {"tasks": len(names), "played": len(jobs), "passed": len(passed)})
    if len(passed) < len(names):
        _log.warning(
            "%s: of %d tasks, %d have no reference that fits the model's replies, and %d have one that fails when it "
            "is typed in. They are left out.",
            context.name,
            len(names),
            len(names) - len(jobs),
            len(jobs) - len(passed),
        )
    return passed
