"""`termrise export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ...configs.schema import TERMINUS
from ..console import say


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="A run, finished or not.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or an earlier export to replace.")],
    what: Annotated[Literal["model", "trajectories", "sft"], typer.Option(help="sft is RSR's data.")] = "model",
    stage: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the last kept model, or every stage's data.")
    ] = None,
) -> None:
    """Write a run's model for vLLM and Harbor, its trajectories as ATIF, or RSR's data as chats."""
    from ..export.export import export as write

    about = write(run, out, what, stage)
    if what == "model":
        say(f"the model of {about['stage']} is in {out}; its README.md has the results, and how to serve and score it")
        if about["protocol"] not in TERMINUS:
            say(f"warning: it was trained on {about['protocol']}, not on Terminus-2, which Harbor scores it with")
    elif what == "trajectories":
        say(f"{about['training']} training and {about['held-out']} held-out trajectories are in {out}")
    else:
        say(f"{about['chats']} chats are in {out / 'train.jsonl'}")
        if about["turns_after_summary"]:
            say(f"warning: {about['turns_after_summary']} turns come after a summary, and are left out")
    if about["skipped"]:
        say(f"warning: {about['skipped']} rows of the run could not be used")
