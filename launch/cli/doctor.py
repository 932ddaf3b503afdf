"""`termrise doctor`."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...configs.errors import MachineError, UserError
from ...configs.loader import load_recipe
from ...configs.schema import Recipe
from ...envs.pool.sources import Sources
from ..console import emit, progress, say, show, table
from ..doctor.findings import Finding, exit_status, failure
from ..ranks import start_ranks
from .options import Json
from .training import Overrides

if TYPE_CHECKING:
    from ..sizing.projection import Pilot


def doctor(
    source: Annotated[str | None, typer.Argument(metavar="[RECIPE]", help="Check what this recipe needs.")] = None,
    overrides: Overrides = None,
    pilot: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Play N episodes, and project each stage's hours and disk.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check this machine, and a recipe's model and tasks, before a run. Each fault comes with its fix."""
    from ...training.runner.checks import check_recipe
    from ..doctor.examination import Examination

    keys = list(overrides or ())
    if source and "=" in source and not Path(source).is_file():
        keys.insert(0, source)
        source = None
    if pilot and not source:
        raise UserError("--pilot: it plays a recipe's model on its tasks; name one, such as quickstart")
    if pilot and source and "WORLD_SIZE" in os.environ:  # one of the pilot's ranks; the checks have passed
        recipe = load_recipe(source, keys)
        return _pilot(recipe, check_recipe(recipe), pilot, as_json)
    examination, findings = Examination(source, keys), []
    for name, finding in examination.findings():
        _show_finding(name, finding, as_json)
        findings.append(finding)
    if status := exit_status(findings):
        if pilot:
            say("the pilot was not run, since a check failed")
        raise typer.Exit(status)
    if pilot and examination.sources:
        try:
            _pilot(examination.recipe, examination.sources, pilot, as_json)
        except (UserError, MachineError, OSError) as error:
            _show_finding("pilot", finding := examination.shown(failure(error)), as_json)
            raise typer.Exit(finding.exit_status) from error


def _show_finding(name: str, finding: Finding, as_json: bool) -> None:
    if as_json:
        return emit({"check": name, "status": finding.status, "detail": finding.detail, "fix": finding.fix or None})
    lines = finding.detail.splitlines() + (f"fix: {finding.fix}".splitlines() if finding.fix else [])
    show(f"{name:<11}{finding.status:<12}" + f"\n{'':<23}".join(lines))


def _pilot(recipe: Recipe, sources: Sources, count: int, as_json: bool) -> None:
    from ..sizing.disk import nearest_existing

    # Beside the run, where every rank and server can see it, and where saving takes as long as it will.
    beside = nearest_existing(Path(recipe.run.dir).expanduser().resolve().parent)
    with start_ranks(recipe) as hardware, ExitStack() as stack:
        from ..sizing.pilot import run_pilot

        parent = beside if os.access(beside, os.W_OK) else None
        scratch = hardware.ranks.on_main_process(
            lambda: stack.enter_context(tempfile.TemporaryDirectory(prefix="termrise-pilot-", dir=parent))
        )
        measured = run_pilot(recipe, sources, count, hardware, Path(scratch), progress)
        hardware.ranks.wait()
    if hardware.ranks.is_main_process:
        _show_projection(recipe, sources, measured, as_json)


def _show_projection(recipe: Recipe, sources: Sources, pilot: "Pilot", as_json: bool) -> None:
    from ..doctor.machine import amount
    from ..sizing.disk import room_for
    from ..sizing.projection import assumptions, peak_bytes, project

    rows, assumed = project(recipe, sources, pilot), list(assumptions(recipe, pilot))
    hours, peak = sum(row.hours or 0 for row in rows), peak_bytes(rows)
    room = room_for(Path(recipe.run.dir).expanduser().resolve())
    detail = (
        f"{pilot.episodes} episodes on {pilot.hardware}: {pilot.passes} passed, {pilot.errors} errors. Each took "
        f"{pilot.episode_s:.2f} s to play, {pilot.actor_s:.2f} s in the actor, {pilot.critic_s:.2f} s in the critic"
    )
    fixes = ["`termrise eval` on these tasks gives the errors' reasons"] * bool(pilot.errors)
    fixes += [f"the run may take {amount(peak)} and has {amount(room)}; set run.dir to a larger disk"] * (peak > room)
    finding = Finding("warning" if fixes else "ok", detail, "\n".join(fixes))
    _show_finding("pilot", finding, as_json)
    if as_json:
        stages = list(map(asdict, rows))
        return emit({"pilot": asdict(pilot), "stages": stages, "hours": hours, "peak_bytes": peak, "assumes": assumed})
    cells = [
        (
            row.stage,
            row.episodes,
            "unknown" if row.hours is None else f"{row.hours:.3f}",
            *(amount(size) if size else "" for size in (row.model_bytes, row.checkpoint_bytes, row.episode_bytes)),
        )
        for row in rows
    ]
    table(("stage", "episodes", "hours", "models", "checkpoints", "episodes' files"), cells)
    show(f"In all, about {hours:.2f} hours, and at most {amount(peak)} of disk at a time. This assumes:")
    for assumption in assumed:
        show(f"- {assumption}")
