"""Turns rows into gated Harbor tasks that share one environment."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....configs.errors import Outage, SandboxError, UserError
from ....configs.sandbox import SandboxConfig
from ...attempts.attempt import open_attempt
from ...concurrency import run_all, sandboxes_at_once
from ...digests import digest, digest_tree
from ...gate.gate import gate
from ...runtime.images.prepare import Preparer
from ...sandbox.choice import choose, needs_preparing
from ...tasks.read import read_task
from ...tasks.task import Task
from ...tasks.write import Draft, File, write_task
from .commands import programs
from .reference import SCRIPTS, Unfit, study
from .rows import TableRow


@dataclass(frozen=True)
class Imported:
    row: TableRow
    name: str = ""
    """The task's, if the row made one."""
    reason: str = ""


class Importer:
    def __init__(self, environment: Path, out: Path, config: SandboxConfig) -> None:
        if not (environment / "Dockerfile").is_file():
            raise UserError(f"--environment: {environment} has no Dockerfile; name the folder that holds one")
        if out.resolve().is_relative_to(environment.resolve()):
            raise UserError(f"--out: {out} is inside --environment, which every task copies; choose another folder")
        self._environment, self._out, self._config = environment, out, config
        self._first: dict[str, TableRow] = {}

    def run(self, rows: Sequence[TableRow], on_done: Callable[[], None]) -> list[Imported]:
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            # A task is moved to `out` only once the gate has admitted it.
            staging = tempfile.TemporaryDirectory(dir=self._out, prefix=".import-")
        except OSError as error:
            raise UserError(f"--out: cannot write in {self._out}: {error.strerror}; choose another folder") from error
        with staging:
            folder = Path(staging.name)
            return run_all([self._all(rows, self._blank(folder), folder, on_done)])[0]

    def _blank(self, folder: Path) -> Task:
        """A task with nothing but the environment, whose image is prepared if bubblewrap needs it."""
        try:
            blank = self._write(Draft("blank", "Do nothing.", {}, {"tests/test.sh": File(b"")}), folder)
            if needs_preparing(blank, self._config):
                Preparer(self._config).prepare(blank)
            choose(blank, self._config)
        except Outage:
            raise
        except (UserError, SandboxError, shutil.Error) as error:
            said = re.sub(rf"\S*{folder.name}/blank(/environment)?", lambda _: str(self._environment), str(error))
            raise UserError(f"--environment: {said}") from error
        return blank

    async def _all(
        self, rows: Sequence[TableRow], blank: Task, folder: Path, on_done: Callable[[], None]
    ) -> list[Imported]:
        try:
            async with open_attempt(blank, self._config):
                slots = asyncio.Semaphore(sandboxes_at_once())
        except SandboxError as error:
            raise UserError(f"--environment: its sandbox does not start: {error}") from error

        async def one(row: TableRow) -> Imported:
            async with slots:
                try:
                    return await self._import(row, blank, folder)
                except Outage:
                    raise
                except (Unfit, SandboxError) as error:
                    return Imported(row, reason=str(error))
                finally:
                    on_done()

        return await asyncio.gather(*map(one, rows))

    async def _import(self, row: TableRow, blank: Task, folder: Path) -> Imported:
        if row.problem:
            raise Unfit(row.problem)
        words = re.findall(r"[a-z0-9]+", row.instruction.lower())
        name = f"{'-'.join(words[:5])[:40].rstrip('-') or 'task'}-{digest(row.instruction, row.solution)[:6]}"
        if (first := self._first.setdefault(name, row)) is not row:
            raise Unfit(f"it repeats row {first.number}")
        if (place := self._out / name).exists():
            if digest_tree(place / "environment") != digest_tree(blank.path / "environment"):
                raise Unfit(f"{place} is there with another environment; remove it, or choose another --out")
            return Imported(row, name, "it was there already")

        expected = await study(row.instruction, row.solution, blank, self._config)
        scripts = {file: text for file, text in SCRIPTS.items() if file != "output.sh" or expected.answers}
        files = {f"tests/{file}": File(text.encode(), 0o755) for file, text in scripts.items()}
        files["tests/expected.env"] = File(expected.as_shell().encode())
        files["solution/solve.sh"] = File(f"#!/bin/bash\n{row.solution}\n".encode(), 0o755)
        used = programs(row.solution) or ["shell"]
        metadata = {
            "family": "-".join(dict.fromkeys((used[0], used[-1]))),
            "lineage": f"command-{digest(row.solution.split())[:12]}",  # one command, asked for in other words
            "tags": [tag for tag, has in (("output", expected.answers), ("changes", expected.changed)) if has],
        }
        try:
            task = self._write(Draft(name, row.instruction, metadata, files, timeout_s=300.0), folder)
        except UserError as error:
            raise Unfit(f"its task cannot be read: {str(error).rpartition(f'{name}/')[2]}") from error
        if not (admission := await gate(task, self._config)).ok:
            raise Unfit(f"the gate rejects it: {admission.reason}")
        task.path.rename(place)
        return Imported(row, name)

    def _write(self, draft: Draft, folder: Path) -> Task:
        path = write_task(draft, folder)
        shutil.copytree(self._environment, path / "environment", symlinks=True)
        return read_task(path)
