"""Atomic writes, and the version that every stored record carries."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ..configs.errors import UserError

FORMAT_VERSION = 1
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


class NewerFormat(UserError):
    """Never to be taken for damage, and so replaced."""


class Record(BaseModel):
    """A stored JSON object. The fields of a subclass are its format, for the writer and for every reader."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True, defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_record(path))
        except ValidationError as error:
            raise UserError(f"{path}: damaged ({first_problem(error)}); put back what termrise wrote") from error

    def write(self, path: Path) -> None:
        write_record(path, self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the record'}: {first['msg'].removeprefix('Value error, ')}"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at. It replaces `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    _remove(draft)
    try:
        yield draft
        if draft.is_dir():
            _remove(path)
        os.replace(draft, path)
    finally:
        _remove(draft)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def stamped(record: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **record}, indent=indent, allow_nan=False) + "\n"


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, stamped(record, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    try:
        return parse_record(path.read_bytes(), path)
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: missing, damaged or not written by termrise ({error})") from error


def parse_record(text: bytes, where: object) -> dict[str, Any]:
    """Raises ValueError if it is damaged. An ATIF document has its version under `extra.termrise`, and keeps it."""
    try:
        record = _DECODER.decode(text.decode("utf-8-sig"))
        ours = record["extra"]["termrise"] if "schema_version" in record else record
        version = int(ours.pop("format_version") if ours is record else ours["format_version"])
    except (LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise ValueError("it has no format_version, or is nested too deeply") from error
    if version > FORMAT_VERSION:
        raise NewerFormat(f"{where}: has format version {version} and this termrise reads {FORMAT_VERSION}; upgrade it")
    return record


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def append_records(path: Path, records: Iterable[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(map(stamped, records))


def read_records(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
