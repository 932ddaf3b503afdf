"""`termrise export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ...configs.errors import UserError
from ...configs.schema import TERMINUS
from ..console import say


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="A run, finished or not.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or an earlier export to replace.")],
    what: Annotated[Literal["model", "trajectories", "sft"], typer.Option(help="sft is RSR's data.")] = "model",
    stage: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the last kept model, or every stage's data.")
    ] = None,
    repo: Annotated[str | None, typer.Option("--push-to-hub", metavar="REPO", help="Also upload it there.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Allow a public repository.")] = False,
) -> None:
    """Write a run's model for vLLM and Harbor, its trajectories as ATIF, or RSR's data as chats."""
    from ..export.export import export as write
    from ..export.upload import check_upload, upload

    if repo is not None:
        check_upload(repo)
    elif public:
        raise UserError("--public: nothing is uploaded without --push-to-hub; name the repository there")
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
    if repo:
        say(f"it is uploaded as {upload(out.expanduser(), repo, what, public)}")
