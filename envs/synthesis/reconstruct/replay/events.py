"""What a log tells of files. Paths are absolute."""

from dataclasses import dataclass
from typing import Literal

from .edits import Edit
from .text import Lines, Text

ANY = "\0"
"""In a path or a word, stands for any text: a glob, or a value that only the shell knew."""
Kind = Literal["file", "folder", "unknown"]


@dataclass(frozen=True)
class Seen:
    path: str
    text: Text
    slack: int = 0
    """How many empty lines may have been trimmed from its start."""
    weak: bool = False
    """Whether any other view that disagrees with it is right."""


@dataclass(frozen=True)
class SeenEnd:
    path: str
    lines: Lines


@dataclass(frozen=True)
class Named:
    path: str
    kind: Kind = "unknown"
    size: int | None = None
    executable: bool | None = None
    newlines: int | None = None


@dataclass(frozen=True)
class Listed:
    """All that a folder held, but for hidden names unless `hidden`."""

    path: str
    names: frozenset[str]
    hidden: bool


@dataclass(frozen=True)
class Missing:
    path: str
    created: bool = False
    """Whether the same call goes on to make it."""


@dataclass(frozen=True)
class Edited:
    path: str
    edit: Edit


@dataclass(frozen=True)
class ModeChanged:
    path: str


@dataclass(frozen=True)
class MadeFolder:
    path: str
    surely_new: bool


@dataclass(frozen=True)
class Removed:
    path: str


@dataclass(frozen=True)
class Moved:
    path: str
    target: str
    copy: bool = False


@dataclass(frozen=True)
class Ran:
    """A program whose effect is not known. `paths` are its arguments, and `code` what it was given to run."""

    code: str = ""
    script: str = ""
    paths: tuple[str, ...] = ()
    unpacks: bool = False
    """Whether it may have made files of any kind."""
    shell: bool = False


@dataclass(frozen=True)
class Hunk:
    old_start: int
    old: Lines
    new_start: int
    new: Lines


@dataclass(frozen=True)
class Diffed:
    """A file against git's copy: that in the index, or else that of the last commit."""

    path: str
    old: Text | None
    """None if git has no such file."""
    hunks: tuple[Hunk, ...] = ()
    """All the differences, or none if the diff was cut."""
    index: bool = False


@dataclass(frozen=True)
class Recorded:
    """The agent changed git's copy."""

    committed: bool


Event = (
    Seen
    | SeenEnd
    | Named
    | Listed
    | Missing
    | Edited
    | ModeChanged
    | MadeFolder
    | Removed
    | Moved
    | Ran
    | Diffed
    | Recorded
)
