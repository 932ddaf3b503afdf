"""`termrise report`."""

from pathlib import Path
from typing import Annotated

import typer

from ..console import show


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN_DIR...", help="A run, several runs, a sweep, or the --out of `tasks evolve`."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="By default report.html, in the run or for several runs here."
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML page on a run, or comparing several. Prints its path."""
    from ..report.page import write_report

    show(str(write_report(runs, out)))
