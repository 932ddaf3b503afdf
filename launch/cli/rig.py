"""`termrise tasks rig`."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from ...configs.errors import MachineError, UserError
from ...envs.tasks.read import refuse_inside
from ..console import emit, progress, say, table
from ..inference import find_tasks, inference_recipe
from ..ranks import start_ranks
from .options import AuthorUrl, Exclude, Include, Json, Paths, Settings, with_settings


@with_settings
def rig(
    paths: Paths,
    model: Annotated[str, typer.Option(help="The policy: a folder, a Hugging Face name, or an OpenAI-compatible URL.")],
    out: Annotated[Path, typer.Option(help="The folder for the tasks and their wrappers. The same command resumes.")],
    author: AuthorUrl = None,
    use_reference: Annotated[
        bool, typer.Option("--use-reference", help="Allow wrappers that use a task's reference solution.")
    ] = False,
    include: Include = None,
    exclude: Exclude = None,
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Wrap the tasks that a model always or never solves, so that it sometimes does."""
    overrides = settings.overrides({"author.url": author, "rig.use_reference": use_reference or None})
    config, served = inference_recipe(model, settings.recipe, overrides)
    config = settings.with_images(config)
    tasks, broken = find_tasks(paths, config.sandbox, include, exclude)
    place = out.expanduser().resolve()
    tasks = [task for task in tasks if not task.path.is_relative_to(place)]
    if not tasks and not broken:
        raise UserError(f"--out: {out} holds the tasks themselves; choose a new folder")
    refuse_inside(place, tasks)
    with nullcontext() if served else start_ranks(config) as hardware:
        from ...training.evaluation.rigging import rig_folder

        records = rig_folder(config, tasks, broken, out, hardware, progress)
    if hardware and not hardware.ranks.is_main_process:
        return
    if as_json:
        for record in records:
            emit(record)
    else:
        table(("name", "diagnosis", "wrappers", "before", "after", "rollouts", "decision"), map(_row, records))
    decisions, skipped = Counter(record["decision"] for record in records), len(tasks) + len(broken) - len(records)
    counts = ", ".join(f"{decisions[name]} {name}" for name in ("accepted", "rejected", "unchanged", "error"))
    say(
        f"{counts}, {skipped} skipped; {sum(record['rollouts'] for record in records)} rollouts; the tasks are in {out}"
    )
    if decisions["error"] == len(records):
        raise MachineError(records[0]["reason"])
    raise typer.Exit(1 if decisions["error"] or skipped else 0)


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    rates = ("" if record[key] is None else f"{record[key]:.0%}" for key in ("before", "after"))
    decision = ": ".join(filter(None, (record["decision"], record["reason"])))
    return (
        record["name"],
        ", ".join(record["diagnosis"]),
        " + ".join(record["wrappers"]),
        *rates,
        record["rollouts"],
        decision,
    )
