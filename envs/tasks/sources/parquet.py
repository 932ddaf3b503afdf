"""A Parquet file with one task's archive in each row."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....configs.errors import UserError
from ...digests import digest, digest_file
from ...storage import read_record, write_record
from ..read import Broken, Found, search
from .addresses import folder_name
from .archives import inner_path, unpack
from .once import once

_log = logging.getLogger(__name__)
_ARCHIVES, _NAMES, _CHECKSUM = ("task_binary", "archive"), ("path", "task_id", "task_name", "name", "id"), "tar_sha256"
_SAYS_NOTHING = re.compile(r"(?:tasks?|train|test|validation|dev|data|default|part|shard)?[\d_-]*", re.IGNORECASE)


class NotTasks(UserError):
    """A table of something else."""


def read_parquet(file: Path, store: Path) -> Iterator[Found]:
    """The file is unpacked once for each content that it has had."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        raise UserError(f"{file}: is not a plain file that can be read")
    label = _label(file)
    key = digest(digest_file(file), label)
    folder = once(store / "archives" / key, lambda draft: _unpack_rows(file, label, draft))
    for number, row in enumerate(read_record(folder / "rows.json")["rows"], 1):
        problem = row.get("problem")
        found = [] if problem else [i for i in search(folder / row["folder"], set()) if not isinstance(i, Path)]
        problem = problem or "its archive holds no task; it needs a task.toml"
        yield from found or [Broken(row["name"], f"{file}, row {number}: {problem}")]


def _label(file: Path) -> str:
    """The name of the tasks' parent folder, and so their default family. The shards of one table share it."""
    names = (re.sub(r"-\d+-of-\d+.*", "", file.stem), *(parent.name for parent in file.parents))
    return folder_name(next((name for name in names if not _SAYS_NOTHING.fullmatch(name)), ""))


def _unpack_rows(file: Path, label: str, draft: Path) -> None:
    rows = []
    for number, cells in enumerate(_rows(file), 1):
        given = next((str(cells[key]) for key in _NAMES if cells.get(key) not in (None, "", ".")), f"{label}-{number}")
        row = {"name": Path(given).name or given}
        own = draft / f"{number:06}"  # so that no row can write into another's task
        try:
            if "problem" in cells:
                raise UserError(cells["problem"])
            folder = own / label / inner_path(given, "its path")
            unpack(_archive(cells), folder)
            rows.append(row | {"folder": str(folder.relative_to(draft))})
        except UserError as error:
            shutil.rmtree(own, ignore_errors=True)
            rows.append(row | {"problem": str(error)})
    write_record(draft / "rows.json", {"rows": rows})


def _archive(cells: dict[str, Any]) -> bytes:
    archive = next((cells[key] for key in _ARCHIVES if cells.get(key)), None)
    if not isinstance(archive, bytes):
        raise UserError(f"it has {'no archive' if archive is None else f'a {type(archive).__name__}, not bytes'}")
    if cells.get(_CHECKSUM) and hashlib.sha256(archive).hexdigest() != str(cells[_CHECKSUM]).lower():
        raise UserError(f"its archive does not match its {_CHECKSUM}; download the file again")
    return archive


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    """Each row's cells. The rows of a damaged group have only a `problem`."""
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    damage = (ArrowException, OSError, UnicodeError)
    try:
        table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except damage as error:
        if file.suffix.lower() != ".parquet":
            raise NotTasks(f"{file}: is neither a folder nor a Parquet file of task archives; give one") from error
        raise UserError(f"{file}: is no whole Parquet file ({error}); download it again") from error
    names = table.schema_arrow.names
    columns = {name: key for name in names if (key := name.strip().lower()) in (*_ARCHIVES, *_NAMES, _CHECKSUM)}
    if not set(columns.values()) & set(_ARCHIVES):
        raise NotTasks(
            f"{file}: has no column of task archives, task_binary or archive, but {', '.join(names[:12])}; "
            "for a table of instructions and commands, use `termrise tasks import`"
        )
    _log.info("unpacking %d tasks from %s", table.metadata.num_rows, file)
    for group in range(table.num_row_groups):
        left = table.metadata.row_group(group).num_rows
        try:
            for batch in table.iter_batches(8, [group], list(columns), use_threads=False):
                for cells in batch.to_pylist():
                    yield {columns[name]: value for name, value in cells.items()}
                    left -= 1
        except damage as error:
            yield from [{"problem": f"cannot be read ({str(error).strip()}); download the file again"}] * left
