"""Each piece of a batch as it is finished. A resumed stage need not do it again, and no rank need hold it."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...envs.digests import digest
from ...envs.storage import FORMAT_VERSION


@dataclass(frozen=True)
class JournalRow:
    """Where a value is. Any rank can read it, until the stage is finished."""

    path: Path = field(repr=False)
    offset: int = field(repr=False)
    digest: str

    def read(self) -> Any:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return json.loads(file.readline())["value"]


@dataclass(frozen=True)
class Journal:
    """A file is named for its batch and the weights' version, and has one writer."""

    folder: Path
    whole_batches: bool
    """In lockstep a part of a batch would be rounded differently, so an unfinished one is done again whole."""
    version: Callable[[], int]
    writer: str = uuid.uuid4().hex[:8]

    def keep(self, batch: str, index: int, value: Any) -> JournalRow:
        self.folder.mkdir(parents=True, exist_ok=True)
        line = json.dumps({"format_version": FORMAT_VERSION, "index": index, "value": value}).encode()
        with (path := self.folder / f"{batch}.{self.version()}.{self.writer}.jsonl").open("ab") as file:
            file.write(b"\n" + line)  # so that half a row, from a full disk, spoils no other
            return JournalRow(path, file.tell() - len(line), digest(line))

    def recall(self, batch: str, indices: set[int], load: Callable[[Any, JournalRow], Any]) -> dict[int, Any]:
        found = {}
        for path in sorted(self.folder.glob(f"{batch}.*.jsonl")):
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, LookupError, TypeError):
                        if (row := json.loads(line))["index"] in indices and row["format_version"] <= FORMAT_VERSION:
                            place = JournalRow(path, lines.tell() - len(line), digest(line.rstrip()))
                            found[row["index"]] = load(row["value"], place)
        return {} if self.whole_batches and found.keys() != indices else found

    def forget_after(self, version: int) -> None:
        """Later weights were lost, and what they sampled is of no use to those that take their place."""
        for path in self.folder.glob("*.*.*.jsonl"):
            if int(path.name.split(".")[1]) > version:
                path.unlink()
