"""`termrise export` writes a folder that appears whole, and that replaces only an earlier export."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...envs.storage import read_record, write_record
from .dataset import write_dataset
from .model import write_model
from .source import StoredRun
from .trajectories import write_trajectories

# Hidden, so that what reads a folder of JSON files as data passes over it.
MANIFEST = ".termrise-export.json"
WRITERS = {"model": write_model, "trajectories": write_trajectories, "sft": write_dataset}


@contextmanager
def exporting(out: Path, run: Path, about: dict[str, Any]) -> Iterator[Path]:
    """Yields a folder to fill. `about` goes into the manifest as it is when the block ends."""
    out = out.expanduser().resolve()
    if out.is_relative_to(run):
        raise UserError(f"--out: {out} is within the run, which an export leaves alone; choose a folder outside it")
    _require_replaceable(out)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=f".{out.name[:100]}.partial-", dir=out.parent)
    except OSError as error:
        raise UserError(f"--out: cannot write to {out.parent}: {error.strerror}; choose another folder") from error
    with scratch:
        draft, earlier = Path(scratch.name, "new"), Path(scratch.name, "earlier")
        draft.mkdir()
        yield draft
        write_record(draft / MANIFEST, {**about, "files": sorted(_files(draft))})
        _require_replaceable(out)  # again, since copying a model takes minutes
        try:
            if out.exists():
                out.rename(earlier)
            draft.rename(out)
        finally:
            if earlier.exists() and not out.exists():
                earlier.rename(out)


def _require_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir() or (any(out.iterdir()) and not (out / MANIFEST).is_file()):
        raise UserError(f"--out: {out} exists and is not a termrise export; choose a new or empty folder")
    if out.is_mount() or Path.cwd().is_relative_to(out):
        raise UserError(f"--out: {out} is a mount point or the working directory; choose another, or a new one in it")
    listed = read_record(out / MANIFEST).get("files") if (out / MANIFEST).exists() else []
    ours = {MANIFEST, *map(str, listed if isinstance(listed, list) else ())}
    if added := next((name for name in _files(out) if name not in ours), None):
        raise UserError(f"--out: {out} holds {added}, which no export wrote; move it away, or choose a new folder")


def _files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (str(Path(parent, name).relative_to(folder)) for name in files + links)


def export(run: Path, out: Path, what: str, stage: str | None = None) -> dict[str, Any]:
    """Returns what the export's manifest says of it."""
    source = StoredRun(run)
    about: dict[str, Any] = {"what": what, "run": source.id, "stage": stage}
    with exporting(out, source.path, about) as folder:
        about |= WRITERS[what](source, stage, folder)
        about["skipped"] = source.skipped
    return about
