"""`termrise sweep`, and the table of results over seeds that it shares with `termrise compare`."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from ...configs.errors import UserError
from ..console import emit, say, show, table
from .training import Overrides


def sweep(
    source: Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe file, or a shipped recipe's name.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each run goes to DIR/SETTING/seed-N.")],
    overrides: Overrides = None,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Values to try. Repeatable.")] = None,
    seeds: Annotated[str, typer.Option(metavar="N,N", help="The values of run.seed.")] = "0,1,2",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check every setting, and list the runs.")] = False,
) -> None:
    """Train a recipe for every combination of values and every seed. The same command resumes."""
    from ...training.evaluation.seeds import runs_in
    from ..report.page import write_report
    from ..sweep import Sweep

    if not re.fullmatch(r"\s*\d+(\s*,\s*\d+)*\s*", seeds):
        raise UserError(f'--seeds: expected whole numbers such as 0,1,2, got "{seeds}"')
    if "WORLD_SIZE" in os.environ:
        raise UserError("sweep: it starts each run's ranks itself; run it without a launcher")
    numbers, out = list(dict.fromkeys(map(int, seeds.split(",")))), out.expanduser()
    planned = Sweep(source, overrides or (), vary or (), numbers, out)
    if dry_run:
        return show("\n".join(str(folder) for folder, _ in planned.runs()))
    failed = planned.run()
    for folder, status in failed.items():
        say(f"error: {folder} ended with the status {status}; its message is above, and the same command tries again")
    if runs_in(out):
        say(f"the report is {write_report([out])}")
        with suppress(UserError) if failed else nullcontext():
            show_over_seeds([out], as_json=False)
    sys.exit(0 if not failed else 2 if set(failed.values()) == {2} else 3)


def show_over_seeds(folders: Sequence[Path], as_json: bool) -> None:
    from ...training.evaluation.seeds import over_seeds, read_finished, runs_in

    for folder in folders:
        if not runs_in(folder) or runs_in(folder) == folders:
            raise UserError(f"{folder}: is no sweep or folder of runs; give one, or give two results to compare")
    runs = {path: read_finished(path) for folder in folders for path in runs_in(folder)}
    for path in (path for path, run in runs.items() if not run):
        say(f"warning: {path} has not finished, and is left out")
    if not (rows := over_seeds([run for run in runs.values() if run])):
        raise UserError("no finished runs share a test task; let them finish, or give them the same tasks.test_path")
    for row in rows if as_json else ():
        emit(row.as_dict())
    if not as_json:
        cells = [(r.name, len(r.seeds), _shown(r.mean, r.ci95, ""), _shown(r.gain, r.gain_ci95, "+")) for r in rows]
        table(
            ("setting", "seeds", f"test, n={rows[0].n} (95% over seeds)", "gain on the first (95% over seeds)"), cells
        )


def _shown(share: float | None, interval: tuple[float, float] | None, sign: str) -> str:
    ends = ", ".join(f"{100 * end:{sign}.1f}" for end in interval) if interval else "needs two seeds"
    return "" if share is None else f"{100 * share:{sign}.1f}{'%' * (not sign)} ({ends})"
