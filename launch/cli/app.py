"""The `termrise` command, and its exit statuses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from ...configs.errors import MachineError, UserError
from ...configs.sandbox import SandboxConfig
from ...envs.sandbox.probe import require_sandbox
from ..console import say, show_log
from ..ranks import allow_many_files
from . import doctor, evaluation, evolve, export, grading, importing, reconstruct, report, rig, sweep, tasks, training

app = typer.Typer(
    help="Turn an open model and a folder of terminal tasks into a better terminal agent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("train")(training.train)
app.command("sweep")(sweep.sweep)
app.command("eval")(evaluation.evaluate)
app.command("compare")(evaluation.compare)
app.command("export")(export.export)
app.command("doctor")(doctor.doctor)
app.command("report")(report.report)
tasks.app.command()(grading.run)
tasks.app.command()(grading.check)
tasks.app.command("import")(importing.import_table)
tasks.app.command()(evolve.evolve)
tasks.app.command()(rig.rig)
tasks.app.command()(reconstruct.reconstruct)
app.add_typer(tasks.app, name="tasks")


def main() -> None:
    show_log()
    allow_many_files()
    with _exit_statuses():
        # The deepspeed launcher adds this, and sets LOCAL_RANK as well.
        app([word for word in sys.argv[1:] if not word.startswith("--local_rank=")], prog_name="termrise")


def check_sandbox() -> None:
    """The last step of `make setup`."""
    with _exit_statuses():
        require_sandbox(SandboxConfig())


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except (UserError, MachineError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 3)
