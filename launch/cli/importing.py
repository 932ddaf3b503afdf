"""`termrise tasks import`."""

from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from ...envs.sandbox.probe import require_sandbox
from ...envs.synthesis.tables.importer import Importer
from ...envs.synthesis.tables.rows import read_rows
from ..console import emit, progress, say, table
from .options import Json, Settings, with_settings


@with_settings
def import_table(
    path: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, JSON, JSON Lines or Parquet file.")],
    environment: Annotated[Path, typer.Option(help="A folder with the Dockerfile in which the commands run.")],
    out: Annotated[Path, typer.Option(help="The folder to write the tasks in.")],
    instruction: Annotated[str, typer.Option(metavar="COLUMN", help="The column that says what to do.")],
    solution: Annotated[str, typer.Option(metavar="COLUMN", help="The column of reference commands.")],
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Make a gated Harbor task of each row of instruction and reference command. One that is there already is kept."""
    config = settings.load().sandboxes
    rows = read_rows(path, instruction, solution)
    importer = Importer(environment, out, config)
    require_sandbox(config)
    with progress("import", len(rows)) as advance:
        results = importer.run(rows, advance)
    left_out = [result for result in results if not result.name]
    if as_json:
        for result in results:
            row, name = result.row, result.name or None
            about = {"row": row.number, "instruction": row.instruction}
            emit({**about, "name": name, "ok": bool(name), "reason": result.reason})
    elif left_out:
        lines = [(r.row.number, shorten(r.row.instruction, 60, placeholder="..."), r.reason) for r in left_out]
        table(("row", "instruction", "left out because"), lines)
    say(f"{len(results) - len(left_out)} tasks in {out}, {len(left_out)} rows left out")
    raise typer.Exit(1 if len(left_out) == len(results) else 0)
