"""Reads a run directory that may be live, damaged or someone else's, and never leaves it."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ...configs.errors import UserError
from ...envs.storage import first_problem, parse_record

R = TypeVar("R")
_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)
_TOKENS = b', "segments": ['


class RunFiles:
    """Names are relative to the run directory. `notes` says what could not be read."""

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.realpath(path.expanduser()))
        self.notes: dict[str, str] = {}
        self.is_evolution = bool(self._find("evolution.json"))
        if not self._find("run.json") and not self.is_evolution:
            raise UserError(f"{path}: not a termrise run, since it has no run.json; give the folder that run.dir names")

    def folders(self, name: str) -> list[str]:
        path = self._inside(name)
        return sorted(entry.name for entry in path.iterdir() if entry.is_dir()) if path and path.is_dir() else []

    def has(self, name: str) -> bool:
        return bool(self._find(name))

    def names(self, folder: str, pattern: str) -> list[str]:
        path = self._inside(folder)
        return sorted(f"{folder}/{entry.name}" for entry in path.glob(pattern)) if path else []

    def record(self, name: str, kind: type[R], vital: bool = False) -> R | None:
        """None if it is absent. If it is damaged, that is a note, or for a `vital` one an error."""
        if not (path := self._find(name)):
            return None
        try:
            return self._parse(name, path.read_bytes(), kind)
        except (OSError, ValueError) as error:
            if vital:
                raise UserError(f"{path}: damaged or not written by termrise ({error}); restore it") from error
            self.notes[name] = f"{name} is left out, since it cannot be read: {error}"
            return None

    def rows(self, name: str, kind: type[R]) -> Iterator[R]:
        return (row for _, row in self.placed_rows(name, kind))

    def placed_rows(self, name: str, kind: type[R]) -> Iterator[tuple[int, R]]:
        """Each whole row with its offset. It need not have the keys that follow an episode's tokens."""
        if not (path := self._find(name)):
            return
        offset = damaged = 0
        try:
            with path.open("rb") as file:
                for line in file:
                    if not line.endswith(b"\n"):
                        break  # it is being written
                    try:
                        yield offset, self._parse_start(name, line, kind)
                    except ValueError:
                        damaged += 1
                    offset += len(line)
        except OSError as error:
            self.notes[name] = f"{name} cannot be read: {error.strerror}"
        if damaged:
            self.notes[name] = f"{name}: damaged rows are left out ({damaged})"

    def row_at(self, name: str, offset: int, kind: type[R]) -> R | None:
        """None if the row is damaged, or a resuming run has dropped it meanwhile."""
        if not (path := self._find(name)):
            return None
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return self._parse(name, file.readline(), kind)
        except (OSError, ValueError):
            self.notes.setdefault(name, f"{name}: damaged rows are left out")
            return None

    def _parse_start(self, name: str, line: bytes, kind: type[R]) -> R:
        """Tokens are most of an episode's row, and slow to parse."""
        if (cut := line.find(_TOKENS)) > 0:
            try:
                return self._parse(name, line[:cut] + b"}", kind)
            except ValueError:
                pass
        return self._parse(name, line, kind)

    def _parse(self, name: str, text: bytes, kind: type[R]) -> R:
        try:
            return _adapter(kind).validate_python(parse_record(text, self.path / name))
        except ValidationError as error:
            raise ValueError(first_problem(error)) from None

    def _find(self, name: str) -> Path | None:
        """Plain files only, since a pipe would never end."""
        path = self._inside(name)
        return path if path and os.path.isfile(path) else None

    def _inside(self, name: str) -> Path | None:
        try:
            path = Path(os.path.realpath(self.path / name))
        except ValueError:  # no file can have such a name
            return None
        if path.is_relative_to(self.path):
            return path
        self.notes[name] = f"{name} is left out, since it leads out of the run directory"
        return None
