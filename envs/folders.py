"""A folder that one command owns, and that the same command resumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..configs.errors import UserError
from ..configs.redaction import without_masks

_LOCK = ".lock"
_LISTED = 12


@contextmanager
def claimed(folder: str | Path, kind: str, key: str) -> Iterator[Path]:
    """It must be empty, or have a record named after its `kind`. `key` is where the user named it."""
    path, record = Path(folder).expanduser().resolve(), f"{kind}.json"
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not (path / record).exists() and {entry.name for entry in path.iterdir()} - {_LOCK, f".{record}.partial"}:
            raise UserError(f"{key}: {path} holds files and is not a termrise {kind}; choose a new or empty folder")
        held = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"{key}: another process is running in {path}; stop it, or choose a new folder") from None
    except OSError as error:
        raise UserError(f"{key}: cannot write to {path}: {error.strerror}; choose another folder") from error
    with held:
        yield path


def refuse_changes(stored: dict[str, Any], given: dict[str, Any], complaint: str) -> None:
    if listing := differences(stored, given):
        raise UserError(f"{complaint}; choose a new folder, or undo:{listing}")


def differences(stored: dict[str, Any], given: dict[str, Any]) -> str:
    """A line for each of the first few keys that differ, or nothing. A secret is no difference."""
    before, now = (dict(_flatten(without_masks(keys))) for keys in (stored, given))
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    lines = [f"{key}: was {before.get(key)}, is {now.get(key)}" for key in changed[:_LISTED]]
    return "".join(f"\n  {line}" for line in lines + [f"and {len(changed) - _LISTED} more"] * (len(changed) > _LISTED))


def _flatten(keys: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
