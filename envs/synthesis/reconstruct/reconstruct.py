"""Reconstruction: replay, select, complete, judge, write tasks, gate."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ....configs.schema import Recipe
from ...concurrency import run_all
from ...digests import digest
from ...folders import claimed, refuse_changes
from ...llm.client import LLMClient
from ...logs.rows import check_source
from ...logs.sessions import read_sessions
from ...progress import Progress, no_progress
from ...storage import read_record, write_record
from ...tasks.task import Task
from ..author.estimate import estimate
from .builder import TaskBuilder
from .funnel import Funnel, count
from .intake import HeldOut, Selection, take_in
from .ledger import open_ledger
from .options import Options

KIND = "reconstruction"
_log = logging.getLogger(__name__)
_LINE_CHARS = 40


def reconstruct(
    sources: Sequence[str],
    folder: Path,
    options: Options,
    recipe: Recipe,
    author: LLMClient | None = None,
    held_out: Sequence[Task] = (),
    progress: Progress = no_progress,
    dry_run: bool = False,
) -> Funnel | None:
    """The funnel is of all the logs that the folder was ever given. A `dry_run` ends after the estimate."""
    for source in sources:
        check_source(source, recipe.sandbox)
    evaluation = HeldOut(held_out, recipe.tasks.overlap_words)
    selection = Selection(evaluation, options, from_log=not author)
    making = () if options.replay_only else ("completed", "sufficient", "gated") if author else ("faithful", "gated")
    with claimed(folder, KIND, "--out") as out:
        given = asdict(options) | {"modes": " ".join(options.modes), "author": bool(author)}
        _keep_settings(out, given | {"held_out": digest(sorted(task.key for task in held_out))})
        # Hidden, since a workspace can hold files that would make it look like a task.
        replays = out if options.replay_only else out / ".logs"
        with open_ledger(out / ".ledger.sqlite") as ledger:
            take_in(read_sessions(sources, recipe.sandbox), selection, ledger, out, replays)
            if author:
                cost = estimate((_LINE_CHARS * lines, len(options.modes)) for lines in ledger.waiting_sizes())
                _log.info("estimate: %s", cost.describe(author.config.token_budget))
            if dry_run:
                return None
            if making:
                builder = TaskBuilder(out, replays, ledger, recipe.sandboxes, evaluation, author, options)
                run_all([builder.run(progress)])
            return count(ledger.outcomes(), ("found", "read", "replayed", "selected", *making), out)


def _keep_settings(out: Path, given: dict[str, object]) -> None:
    if (record := out / f"{KIND}.json").exists():
        refuse_changes(read_record(record), given, f"--out: {out} was made with other options")
    else:
        write_record(record, given)
