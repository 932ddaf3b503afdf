"""`termrise tasks reconstruct`. Nothing here imports torch."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...configs.errors import MachineError, UserError, suggest
from ...envs.sandbox.probe import require_sandbox
from ...envs.synthesis.reconstruct.dropped import NO_ANSWER
from ...envs.synthesis.reconstruct.options import MODES, Options
from ..console import emit, progress, say, show
from ..inference import find_tasks
from .options import AuthorUrl, Json, Settings, with_settings

if TYPE_CHECKING:
    from ...envs.synthesis.reconstruct.funnel import Funnel


@with_settings
def reconstruct(
    logs: Annotated[list[str], typer.Argument(help="Agents' logs: files, folders, or JSON Lines of many.")],
    out: Annotated[Path, typer.Option(help="The folder to write in. The same command resumes it.")],
    replay_only: Annotated[bool, typer.Option("--replay-only", help="Only rebuild the files. Nothing is run.")] = False,
    author: AuthorUrl = None,
    mode: Annotated[
        list[str] | None, typer.Option(help=f"With an author, only: {', '.join(MODES)}. Repeatable.")
    ] = None,
    held_out: Annotated[
        list[str] | None, typer.Option(help="Evaluation tasks to drop overlap with. Repeatable.")
    ] = None,
    min_files: Annotated[int, typer.Option(min=0, help="Drop logs that name fewer files.")] = Options.min_files,
    min_lines: Annotated[int, typer.Option(min=0, help="Drop logs that show fewer lines.")] = Options.min_lines,
    min_fidelity: Annotated[
        float, typer.Option(min=0, max=1, help="With no author, how faithfully a log must replay.")
    ] = Options.min_fidelity,
    install: Annotated[bool, typer.Option("--install", help="Build images with the packages that logs name.")] = False,
    seed: int = Options.seed,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only read the logs and estimate the cost.")] = False,
    *,
    settings: Settings,
    as_json: Json = False,
) -> None:
    """Rebuild the workspaces that agents' logs show, and make tasks of them that pass the gate."""
    from ...envs.llm.client import open_author
    from ...envs.synthesis.reconstruct import reconstruct as reconstruction
    from ...envs.synthesis.reconstruct.funnel import OUTCOMES

    config = settings.load({"author.url": author})
    writer = None if replay_only else open_author(config)
    for name in mode or ():
        if name not in MODES:
            raise UserError(f'--mode: unknown mode "{name}"; {suggest(name, MODES)}')
    if (mode and not writer) or (author and replay_only):
        raise UserError("--replay-only takes no --author or --mode" if replay_only else "--mode: needs --author URL")
    paths = [*(held_out or ()), *config.tasks.held_out_paths]
    evaluation, broken = find_tasks(paths, config.sandbox) if paths else ([], [])
    for item in broken:
        say(f"warning: the held-out {item.name} is not compared: {item.reason}")
    if not replay_only:
        require_sandbox(config.sandboxes)
    modes = tuple(name for name in MODES if name in (mode or MODES))
    options = Options(replay_only, modes, min_files, min_lines, min_fidelity, install, seed)
    funnel = reconstruction.reconstruct(logs, out, options, config, writer, evaluation, progress, dry_run)
    if not funnel:
        return
    with (outcomes := out.expanduser() / OUTCOMES).open(encoding="utf-8") as file:
        for line in file if as_json else ():
            emit(json.loads(line))
    for line in funnel.unreadable:
        say(f"skipped {line}")
    for line in funnel.fruitless:
        say(f"nothing came of {line}")
    (say if as_json else show)(_describe(funnel))
    say(f"{outcomes} says what became of each log" + (f"; {writer}" if writer else ""))
    if unanswered := sum(reasons[NO_ANSWER] for reasons in funnel.lost.values()):
        raise MachineError(f"for {unanswered} logs, {NO_ANSWER}")
    skipped = funnel.survived["found"] > funnel.survived["replayed"]
    raise typer.Exit(2 if not funnel.survived["read"] else int(skipped or not (replay_only or funnel.tasks)))


def _describe(funnel: "Funnel") -> str:
    lines = []
    for step, survived in funnel.survived.items():
        lost = "; ".join(f"{count} lost: {reason}" for reason, count in funnel.lost[step].most_common())
        lines.append(f"{survived:>7} {step:<11}{lost}".rstrip())
    modes = ", ".join(f"{count} {mode}" for mode, count in funnel.tasks.items())
    return "\n".join(lines + ([f"{funnel.tasks.total():>7} {'tasks':<11}{modes}"] if modes else []))
