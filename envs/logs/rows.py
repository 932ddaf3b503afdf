"""Streams the records of JSON, JSON Lines and Parquet files, of folders of them, and of Harbor's job folders."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ..runtime.images.store import store_folder
from ..tasks.sources.addresses import masked
from ..tasks.sources.locate import locate
from .agents import aider
from .content import Unusable
from .harbor_job import Trial, is_job, is_trial, read_trial
from .marks import refuse_failure
from .read_atif import Log, read_atif

T = TypeVar("T")
MAX_LINE, MAX_DOCUMENT = 64 << 20, 2 << 30
_LINES, _SUFFIXES = (".jsonl", ".ndjson"), (".json", ".jsonl", ".ndjson", ".traj", ".parquet")


@dataclass(frozen=True)
class Row:
    where: str
    value: Any = None
    problem: str = ""
    trial: Trial | None = None
    file: Path | None = None
    size: int = 0

    def content(self) -> Any:
        if self.problem:
            raise Unusable(self.problem)
        return self.value

    def log(self) -> Log:
        """Of a success, or of an attempt whose verdict nobody recorded. Raises Unusable."""
        log = read_atif(self.content())
        refuse_failure(self.value)
        if log.trajectory.verdict.tampered:
            raise Unusable("it tampered with the verifier")
        if self.trial:
            log = replace(log, trajectory=replace(log.trajectory, task=self.trial.task, verdict=self.trial.verdict))
        if log.trajectory.privileged:
            raise Unusable("a wrapper helped it with the task's reference solution")
        if not log.may_have_passed:
            verdict = log.trajectory.verdict
            raise Unusable(f"its verdict is {verdict.outcome}{f' ({verdict.reason})' if verdict.reason else ''}")
        return log


@dataclass
class Tally:
    """What became of the rows."""

    counts: Counter[str] = field(default_factory=lambda: Counter(rows=0, rows_skipped=0))
    skipped: list[dict[str, str]] = field(default_factory=list)

    def usable(self, rows: Iterable[Row], read: Callable[[Row], T]) -> Iterator[T]:
        """What `read` makes of each row, less those for which it raises Unusable."""
        for row in rows:
            self.counts["rows"] += 1
            try:
                yield read(row)
            except Unusable as reason:
                self.counts["rows_skipped"] += 1
                self.skipped.append({"row": row.where, "reason": str(reason)})

    def first(self, count: int = 5) -> str:
        return "".join(f"\n  {entry['row']}: {entry['reason']}" for entry in self.skipped[:count])


def read_rows(sources: Sequence[str], config: SandboxConfig, limit: int | None = None) -> Iterator[Row]:
    """`limit` is the most characters that a line, or a file that is read whole, may have, in place of ours."""
    for path in (path for source in sources for place in check_source(source, config) for path in _walk(place)):
        if not (folder := _trial_of(path)):
            yield from _file_rows(path, limit)
            continue
        try:
            trial = read_trial(folder, config)
        except Unusable as reason:
            yield Row(str(folder), problem=str(reason))
        else:
            files = sorted(path.rglob("agent/trajectory.json")) if path.is_dir() else [path]
            for file in files or [path / "agent/trajectory.json"]:
                yield from (replace(row, trial=trial) for row in _file_rows(file, limit))


def check_source(source: str, config: SandboxConfig) -> list[Path]:
    """Its files or folders. Of a Hub dataset with several splits, those of `train`."""
    if not (places := locate(source, store_folder(config), "train")):
        raise UserError(f"{source}: no such file or folder; give one, or a Hub dataset as hf://datasets/ORG/NAME")
    if not any(any(_walk(place)) for place in places):
        raise UserError(f"{masked(source)}: expected JSON, JSON Lines or Parquet files, or a chat history of Aider")
    return places


def _walk(path: Path) -> Iterator[Path]:
    """Files of records, and Harbor's trials. Of a job, a run or an evaluation, only its trajectories."""
    if not path.is_dir() or is_trial(path):
        yield path
    elif is_job(path):
        yield from sorted(filter(is_trial, path.iterdir()))
    elif any((path / name).exists() for name in ("run.json", "passed.json", "evaluation.json")):
        yield from sorted(path.rglob("[!.]*.atif.json*"))
    else:
        names = (name for name in sorted(os.listdir(path)) if not name.startswith(".") or name == aider.HIDDEN_NAME)
        for child in (path / name for name in names):
            below = child.is_dir() and not path.resolve().is_relative_to(child.resolve())
            if below or child.suffix.lower() in _SUFFIXES or aider.is_history(child):
                yield from _walk(child)


def _trial_of(path: Path) -> Path | None:
    folder = path if path.is_dir() else path.absolute().parent.parent
    return folder if (path.is_dir() or path.absolute().parent.name == "agent") and is_trial(folder) else None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object every key that any has."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _file_rows(path: Path, limit: int | None) -> Iterator[Row]:
    try:
        if aider.is_history(path):
            rows: Iterable[Row] = [_history_row(path, limit or MAX_LINE)]
        else:
            rows = _parquet_rows(path) if path.suffix.lower() == ".parquet" else _json_rows(path, limit)
        yield from (replace(row, file=path) for row in rows)
    except MemoryError:
        yield Row(str(path), problem="does not fit in memory; save it as JSON Lines, one record a line", file=path)
    except (OSError, ValueError) as error:
        yield Row(str(path), problem=f"cannot be read: {getattr(error, 'strerror', None) or error}", file=path)


def _history_row(path: Path, limit: int) -> Row:
    if path.stat().st_size > limit:
        return _too_long(str(path), limit)
    return Row(str(path), {aider.KEY: path.read_text("utf-8-sig", "replace")})


def _parquet_rows(path: Path) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    values = (_without_nulls(value) for batch in ParquetFile(path).iter_batches(64) for value in batch.to_pylist())
    return (Row(f"{path}, row {number}", value) for number, value in enumerate(values, 1))


def _json_rows(path: Path, limit: int | None) -> Iterator[Row]:
    """The content says whether it is one document or one a line. The name only settles it for a damaged file."""
    if not path.is_file():
        raise ValueError("it is not a plain file")
    whole_limit, limit = limit or MAX_DOCUMENT, limit or MAX_LINE
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as text:
        lines = _line_rows(path, text, limit)
        opening, named_lines = list(islice(lines, 2)), path.suffix.lower() in _LINES
        if not opening:
            raise ValueError("it is empty")
        if len(opening) == 1 and not opening[0].problem:
            listed = isinstance(opening[0].value, list)
            yield from opening if named_lines and not listed else _spread(replace(opening[0], where=str(path)))
            return
        if not opening[0].problem:
            yield from chain(opening, lines)
            return
        text.seek(0)
        spread_out = re.match(r"\s*(?:\[\s*)?\{\s*\n|\s*\[\s*\n", text.read(100))
        text.seek(0)
        if named_lines and not spread_out:
            yield from _line_rows(path, text, limit)
        elif path.stat().st_size > whole_limit:
            yield _too_long(str(path), whole_limit)
        else:
            yield from _spread(_parsed(str(path), text.read(), whole_limit))


def _line_rows(path: Path, text: TextIO, limit: int) -> Iterator[Row]:
    """Of a line that is over the limit, only the start is held in memory."""
    read = partial(text.readline, limit + 1)
    for number, line in enumerate(iter(read, ""), 1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = read()
        if line.strip():
            yield _parsed(f"{path}, line {number}", line, limit)


def _too_long(where: str, limit: int) -> Row:
    return Row(where, problem=f"over the limit of {limit >> 20} MB; if it holds many records, save one a line")


def _parsed(where: str, text: str, limit: int) -> Row:
    if len(text) > limit:
        return _too_long(where, limit)
    try:
        return Row(where, json.loads(text.encode()), size=len(text))
    except UnicodeError:
        return Row(where, problem="not UTF-8 text")
    except json.JSONDecodeError as error:
        return Row(where, problem=f"not valid JSON at character {error.pos}: {error.msg}")
    except (ValueError, RecursionError):
        return Row(where, problem="nested too deeply, or with too long a number")


def _spread(whole: Row) -> Iterator[Row]:
    """A list is of records, unless it is one conversation's messages."""
    items = whole.value
    if not isinstance(items, list) or (items and isinstance(items[0], dict) and "role" in items[0]):
        yield whole
    else:
        yield from (Row(f"{whole.where}, item {number}", item) for number, item in enumerate(items, 1))
