"""Puts a step's tests under the guard, whose own code is in `guard/`."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from ..runtime.images.installs import find_installs
from ..sandbox.contract import Change
from ..sandbox.copies import ArchiveEntry, entries
from ..tasks.task import Copy, Script
from .scripts import TOOLS, defined_in, is_foreign, rewrite, runs_programs
from .suite import read_suite

GUARD = "/logs/guard"
_SOURCE = Path(__file__).parent / "guard"
_LAUNCH = (_SOURCE / "launch.sh").read_text()
_MODULES = [file for file in sorted(_SOURCE.glob("*.py")) if file.stem != "sitecustomize"]
_CODE = (
    *(Copy(_SOURCE / name, f"{GUARD}/{name}", 0o644) for name in ("run.pl", "sitecustomize.py")),
    *(Copy(file, f"{GUARD}/termrise_guard/{file.name}", 0o644) for file in _MODULES),
)
_GIT_SETTINGS = re.compile(
    r"(config(\.worktree)?|/\.git|/commondir|attributes|/hooks/[^/]+)$"
)  # they can name programs
_INTERPRETERS = ("bash", "sh", "env", "timeout", "python", "python3", "pytest")


class Confinement(IntEnum):
    """Which of the agent's code is kept from the verifier's files."""

    NONE = 0
    IMPORTS = 1
    ALL = 2


def may_run_code(tests: Script, changes: Iterable[Change]) -> bool:
    """Whether they could run anything of the agent's. Tests that cannot need no guard."""
    git_is_plain = not any(_GIT_SETTINGS.search(change.path) and not change.folder for change in changes)
    return not tests.shell_text or runs_programs(tests.shell_text, git_is_plain)


@contextmanager
def guarded(
    tests: Script, agents_files: Iterable[str], confine: Confinement, tops: Collection[str]
) -> Iterator[Script]:
    """`tops` are files and folders at the root that the agent's programs are known to make."""
    scripts, suite = _scripts(tests), read_suite(tests)
    functions = frozenset().union(*map(defined_in, scripts.values()))
    others = "".join(file.read_text(errors="replace") for file in tests.files if _may_write_reports(file))
    wanted = {
        "confine": confine == Confinement.ALL,
        "audit": confine >= Confinement.IMPORTS,
        "installs": find_installs(tests),
        "links": not re.search(r"symlink|\bln\b", suite.code),  # otherwise the tests make links of their own
        "reports": "/logs/verifier" in others,
    }
    settings = [name for name, value in wanted.items() if value] + [f"top {path}" for path in tops]
    words = set(re.findall(r"\w+", suite.code))
    settings += [f"tool {name}" for name in (*sorted(TOOLS & words), *_INTERPRETERS)]
    lists = {"changes": agents_files, "settings": settings, "tests": (entry.path for entry in entries(tests.copies))}
    files = {f"{GUARD}/{name}": ("".join(f"{item}\0" for item in items), 0o644) for name, items in lists.items()}
    files |= {f"{GUARD}/{name}": ("", 0o666) for name in ("events", "begun", "started")}
    command = tests.command
    # A twin lies beside its script, which may be data to the tests, and finds its neighbours as the script would.
    for entry, text in scripts.items():
        if not is_foreign(text):
            folder, name = os.path.split(entry.path)
            shebang = "" if text.startswith("#!") else "#!/bin/bash\n"
            files[f"{folder}/.guarded-{name}"] = shebang + rewrite(text, functions), 0o755
            command = command.replace(entry.path, f"{folder}/.guarded-{name}")
    files[f"{GUARD}/command.sh"] = command if command != tests.command else rewrite(command), 0o644
    with tempfile.TemporaryDirectory() as scratch:
        copies = []
        for number, (path, (text, mode)) in enumerate(files.items()):
            (source := Path(scratch, str(number))).write_bytes(os.fsencode(text))
            copies.append(Copy(source, path, mode))
        yield Script((*tests.copies, *_CODE, *copies), _LAUNCH, tests.env)


def _scripts(tests: Script) -> dict[ArchiveEntry, str]:
    found = (entry for entry in entries(tests.copies, as_scripts=True) if entry.script and entry.source.is_file())
    return {entry: entry.read()[0].decode(errors="replace") for entry in found}


def _may_write_reports(file: Path) -> bool:
    return file.suffix not in (".sh", ".py") and file.stat().st_size < 1 << 20
