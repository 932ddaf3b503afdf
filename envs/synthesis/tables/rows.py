"""Reads a table's rows of instruction and reference command."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ....configs.errors import UserError
from ....configs.text import read_text

MAX_BYTES = 256 << 20
_HEADER_WITHIN = 20  # rows, since a spreadsheet may have a title above it
_SEPARATORS = ",\t;|"
_KEEP = "surrogateescape"  # so that a byte which is not UTF-8 spoils only its row
_NO_BREAK = re.compile(r"""((?<!\w)'[^']*'|"[^"]*")|[\xa0\u202f]""")  # from a web page; in quotes it may be meant

Record = dict[str, object] | str
"""A row's cells by column, or why it cannot be read."""


@dataclass(frozen=True)
class TableRow:
    number: int
    """From 1, without the header and empty rows."""
    instruction: str = ""
    solution: str = ""
    problem: str = ""


def read_rows(path: Path, instruction: str, solution: str) -> list[TableRow]:
    """Columns are found whatever their letter case. A row that cannot be read has a `problem`."""
    columns = {"--instruction": instruction, "--solution": solution}
    if _key(instruction) == _key(solution):
        raise UserError(f'--instruction and --solution both name the column "{solution}"; name two columns')
    records = [record for record in _records(path, list(columns.values())) if not _is_empty(record)]
    if not records:
        raise UserError(f"{path}: has no rows; add one for each task")
    names = list(dict.fromkeys(name for record in records if isinstance(record, dict) for name in record))
    for option, column in columns.items():
        if names and _key(column) not in map(_key, names):
            raise UserError(f'{path}: has no column "{column}"; set {option} to one of {", ".join(names[:20])}')
    return [_row(number, record, instruction, solution) for number, record in enumerate(records, 1)]


def _row(number: int, record: Record, *columns: str) -> TableRow:
    if isinstance(record, str):
        return TableRow(number, problem=record)
    texts = []
    for column in columns:
        cells = [record[column]] if column in record else [v for k, v in record.items() if _key(k) == _key(column)]
        if len(cells) > 1:
            return TableRow(number, problem=f'it has several columns "{column}"; spell one exactly')
        cell = cells[0] if cells and cells[0] is not None else ""
        if not isinstance(cell, str) or "\0" in cell:
            return TableRow(number, problem=f'its "{column}" is not text')
        if cell.encode(errors="replace").decode() != cell:
            return TableRow(number, problem=f'its "{column}" is not UTF-8; save the table as UTF-8')
        if not cell.strip():
            return TableRow(number, problem=f'its "{column}" is empty')
        texts.append(_NO_BREAK.sub(lambda match: match[1] or " ", cell.replace("\r\n", "\n").strip()))
    return TableRow(number, *texts)


def _records(path: Path, columns: Sequence[str]) -> list[Record]:
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            return list(_delimited(path, columns))
        case ".json" | ".jsonl" | ".ndjson":
            return _json(path)
        case ".parquet":
            return _parquet(path)
    raise UserError(f"{path}: is not a table that can be read; save it as .csv, .tsv, .json, .jsonl or .parquet")


def _delimited(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    lines = [f"{line}\n" for line in read_text(path, MAX_BYTES, _KEEP).split("\n")]

    def merit(found: tuple[str, int, list[str]]) -> tuple[int, int]:
        return sum(_key(column) in map(_key, found[2]) for column in columns), len(found[2])

    headers = [
        (separator, index, next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator)))
        for index, line in enumerate(islice(lines, _HEADER_WITHIN))
        for separator in _SEPARATORS
    ]
    separator, index, header = max(headers, key=merit)
    if merit((separator, index, header))[0] == 0:  # so that the message lists the first row's names
        separator, index, header = max(headers[: len(_SEPARATORS)], key=merit)
    for column in columns:
        if [name.strip() for name in header].count(column.strip()) > 1:
            raise UserError(f'{path}: has two columns "{column}"; rename one')
    start = index + 1
    while start < len(lines):
        # Spaces after a separator are padding only if the header has them too.
        padded = f"{separator} " in lines[index] and separator != "\t"
        rest = (lines[at] for at in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=padded)
        try:
            cells = next(reader)
        except csv.Error as error:  # the next line starts afresh, so that an open quote takes no other row with it
            yield f"line {start + 1} cannot be read ({error}); quote the whole cell, and double the quotes in it"
            start += 1
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            yield f"line {start + 1} has more cells than the header; put a cell that holds {separator!r} in quotes"
        elif cells != header:
            yield dict(zip(header, cells, strict=False))
        start += reader.line_num


def _json(path: Path) -> list[Record]:
    text = read_text(path, MAX_BYTES, _KEEP)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        # Data set libraries write JSON Lines under either name.
        records = [_json_line(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if records and (text.lstrip().startswith("[") or not any(isinstance(record, dict) for record in records)):
            raise UserError(f"{path}: not valid JSON: {error}; correct it") from error
        return records
    if isinstance(whole, dict):
        lists = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        whole = lists[0] if len(lists) == 1 else [whole]
    if not isinstance(whole, list):
        raise UserError(f"{path}: expected a list of objects, one for each task")
    return [item if isinstance(item, dict) else "it is not a JSON object" for item in whole]


def _json_line(line: str, number: int) -> Record:
    try:
        item = json.loads(line)
    except (ValueError, RecursionError) as error:
        return f"line {number} is not valid JSON: {error}"
    return item if isinstance(item, dict) else f"line {number} is not a JSON object"


def _parquet(path: Path) -> list[Record]:
    import pyarrow.parquet  # slow to import

    try:
        return list(pyarrow.parquet.ParquetFile(path).read().to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path}: cannot be read as Parquet: {error}") from error


def _is_empty(record: Record) -> bool:
    return isinstance(record, dict) and all(cell is None or not str(cell).strip() for cell in record.values())


def _key(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").split()).casefold()
