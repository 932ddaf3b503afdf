"""Successes that other agents had on the pool's tasks. They are only ever rewritten, never trained on."""

from collections import Counter
from dataclasses import replace

from ....configs.errors import UserError
from ....configs.stages import RsrConfig
from ....envs.dedup.text import squeezed
from ....envs.logs.content import Unusable
from ....envs.logs.rows import Row, Tally, read_rows
from ...rollout.episode import Episode
from ...stage import StageContext
from .discover import Success


def import_successes(config: RsrConfig, context: StageContext, funnel: Counter[str]) -> list[Success]:
    if not config.discovery.imported:
        return []
    rows, tally = read_rows(config.discovery.imported, context.recipe.sandbox), Tally()
    found = list(tally.usable(rows, lambda row: _success(row, config, context)))
    context.recorder.report_rows(tally, "imported")
    if not found and not config.discovery.attempts:
        raise UserError(f"{context.name}: discovery.imported: no row is a success on a training task{tally.first()}")
    funnel.update({"successes": len(found), "successes/imported": len(found)})
    admitted = set(context.pool.admitted([success.task.name for success in found]))
    return [success for success in found if success.task.name in admitted]


def _success(row: Row, config: RsrConfig, context: StageContext) -> Success:
    log = row.log()
    if not (task := context.pool.find(log.trajectory.task, log.trajectory.instruction)):
        raise Unusable(f"its task ({log.trajectory.task or 'unnamed'}) is not among those for training")
    if squeezed(log.written) != squeezed(task.instruction) and (
        other := context.evaluator.overlap.asked_in([log.written])
    ):
        raise Unusable(f"it solves {other.name}, which is held out")
    if not log.trajectory.commands:
        raise Unusable("it has no command")
    if log.other_tools and config.rewrite.planner == "extract":
        raise Unusable(f"it calls {', '.join(log.other_tools)}, which needs a model as rewrite.planner")
    named = replace(log.trajectory, task=task.name, family=task.family, instruction=task.instruction)
    return Success(task.bare, Episode(replace(named, scaffold="imported"), ()))
