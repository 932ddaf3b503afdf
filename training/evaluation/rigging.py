"""Measures wrapped tasks with a model's rollouts, for the rig stage and for `termrise tasks rig`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...configs.schema import Recipe
from ...envs.folders import claimed, refuse_changes
from ...envs.gate.admission import admit
from ...envs.progress import Progress
from ...envs.storage import read_record, write_record
from ...envs.synthesis.rig.folder import keep, kept_record
from ...envs.synthesis.rig.rigger import Case, Rigger, RollOut, Wanted
from ...envs.tasks.read import Broken
from ...envs.tasks.task import Task
from ...envs.trajectory import Trajectory
from ..models.hardware import Hardware
from ..ranks import Ranks
from ..rollout.loop import Job
from ..rollout.messages import Sampling
from ..rollout.stream import Rollouts
from ..samplers.inference import check_inference, start_inference

_log = logging.getLogger(__name__)


def rig_folder(
    recipe: Recipe,
    tasks: Sequence[Task],
    broken: Sequence[Broken],
    out: Path,
    hardware: Hardware | None,
    progress: Progress,
) -> list[dict[str, Any]]:
    """A record for each task that the gate admits. Those that `out` holds already are not rigged again."""
    ranks = hardware.ranks if hardware else Ranks()
    check_inference(recipe, hardware)
    with ExitStack() as stack:
        folder = ranks.on_main_process(lambda: _claim(stack, out, recipe))
        admitted = ranks.on_main_process(lambda: admit([task.bare for task in tasks], broken, recipe, progress))
        due = ranks.on_main_process(lambda: [task for task in admitted if _is_due(kept_record(task, folder))])
        if due:
            rollouts, rigger = (
                stack.enter_context(start_inference(recipe, hardware, folder)),
                Rigger(recipe, recipe.run.seed),
            )
            with progress("rig", len(due)) as advance:

                def on_done(case: Case) -> None:
                    keep(case, folder)
                    advance()

                rigger.rig(due, rollouts_for_rigger(rollouts, recipe), on_done, on_main_process=ranks.on_main_process)
            if rigger.author:
                _log.info("%s", rigger.author)
        return ranks.on_main_process(lambda: [kept_record(task, folder) or {} for task in admitted])


def _claim(stack: ExitStack, out: Path, recipe: Recipe) -> Path:
    folder = stack.enter_context(claimed(out, "rigging", "--out"))
    settings = recipe.model_dump(mode="json", include={"model": {"name"}, "run": {"seed"}, "rig": True})
    settings["author"] = recipe.author and (recipe.author.model or "an author")
    if (record := folder / "rigging.json").exists() and (folder / ".cases").exists():
        refuse_changes(read_record(record)["settings"], settings, f"--out: {folder} was rigged with other settings")
    write_record(record, {"settings": settings})
    return folder


def _is_due(record: dict[str, Any] | None) -> bool:
    return record is None or record["decision"] == "error"


def rollouts_for_rigger(rollouts: Rollouts[Any], recipe: Recipe) -> RollOut:
    temperature = recipe.rig.temperature
    sampling = Sampling(temperature) if temperature else Sampling(recipe.eval.temperature, recipe.eval.top_p)

    def roll_out(wanted: Wanted) -> list[Trajectory]:
        episodes = rollouts.submit([Job(*each, sampling) for each in wanted]).result()
        return [episode.read_trajectory() for episode in episodes]

    return roll_out
