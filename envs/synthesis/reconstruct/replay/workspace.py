"""What replay makes of one log, and how it is kept on disk."""

import posixpath
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from .....configs.errors import UserError
from ....llm.edits import Edit, apply_edits
from ....paths import within
from ....storage import atomically, read_record, stamped
from ....trajectory import Verdict
from .needs import Needs, dockerfile

State = Literal["whole", "partial", "named", "authored"]
RECORD = "replay.json"


@dataclass(frozen=True)
class Found:
    """A file or folder that was there before the agent."""

    path: str
    """From the root, or absolute if it is outside."""
    state: State
    steps: tuple[int, ...] = ()
    kind: Literal["file", "folder", "unknown"] = "file"
    lines: str = ""
    """Those that are known, such as "1-40, 297-357 of 1115"."""
    exact: bool = False
    """Whether the log settles all of its white space."""
    scrubbed: bool = False
    executable: bool = False
    size: int | None = None
    text: str = ""


@dataclass(frozen=True)
class Withheld:
    """A path that the agent made, or may have."""

    path: str
    why: str
    surely: bool


@dataclass(frozen=True)
class LoggedCommand:
    """A call of the log, as a shell command."""

    number: int
    command: str
    output: str | None
    """None if there is none to compare with."""
    exit_code: int | None
    acts: bool
    """False if it only looks."""
    unfinished: bool = False
    """Whether the output is only what it had printed so far."""


@dataclass(frozen=True)
class Workspace:
    format: str
    request: str
    root: str
    verdict: Verdict
    files: tuple[Found, ...]
    withheld: tuple[Withheld, ...]
    needs: Needs
    steps: tuple[LoggedCommand, ...]
    agents_lines: tuple[str, ...] = ()
    """Telling lines that the agent wrote, which must not find their way into the workspace."""
    task: str = ""
    family: str = ""

    @property
    def shown(self) -> list[Found]:
        return [file for file in self.files if file.state != "named"]

    @property
    def line_count(self) -> int:
        return sum(bool(line.strip()) for file in self.shown for line in file.text.split("\n"))

    def absolute(self, path: str) -> str:
        return posixpath.join(self.root, path)


_SHAPE = TypeAdapter(Workspace)


def relative(path: str, root: str) -> str:
    return path[len(root) :].lstrip("/") if within(path, root) else path


def save(workspace: Workspace, folder: Path) -> None:
    """A file that was only named is in the record alone, since any content would be made up."""
    record = asdict(workspace)
    for file in record["files"]:
        del file["text"]
    with atomically(folder) as draft:
        (draft / "workspace").mkdir(parents=True)
        edits = (Edit.model_construct(path=_place(f), content=f.text, executable=f.executable) for f in workspace.shown)
        apply_edits(edits, draft)
        (draft / RECORD).write_text(stamped(record, indent=1))
        (draft / "Dockerfile").write_text(dockerfile(workspace.root, workspace.needs, [("workspace", workspace.root)]))


def load(folder: Path) -> Workspace:
    try:
        kept = _SHAPE.validate_python(read_record(folder / RECORD))
        files = [
            file
            if file.state == "named"
            else replace(file, text=(folder / _place(file)).read_bytes().decode(errors="surrogateescape"))
            for file in kept.files
        ]
    except (ValidationError, OSError, UnicodeError) as error:
        raise UserError(f"{folder}: is damaged ({str(error)[:200]}); choose a new --out folder") from error
    return replace(kept, files=tuple(files))


def _place(file: Found) -> str:
    return f"outside{file.path}" if file.path.startswith("/") else f"workspace/{file.path}"
