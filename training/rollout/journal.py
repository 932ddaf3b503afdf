"""Each piece of a batch as it is finished, so that a resumed stage need not do it again."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...envs.storage import FORMAT_VERSION


@dataclass(frozen=True)
class Journal:
    """A file is named for its batch and the weights' version, and has one writer."""

    folder: Path
    whole_batches: bool
    """In lockstep a part of a batch would be rounded differently, so an unfinished one is done again whole."""
    version: Callable[[], int]
    writer: str = uuid.uuid4().hex[:8]

    def keep(self, batch: str, index: int, value: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        row = json.dumps({"format_version": FORMAT_VERSION, "index": index, "value": value})
        with (self.folder / f"{batch}.{self.version()}.{self.writer}.jsonl").open("a", encoding="utf-8") as file:
            file.write(f"\n{row}")  # so that half a row, from a full disk, spoils no other

    def recall(self, batch: str, indices: set[int], load: Callable[[Any], Any]) -> dict[int, Any]:
        found = {}
        for path in sorted(self.folder.glob(f"{batch}.*.jsonl")):
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, LookupError, TypeError):
                        if (row := json.loads(line))["index"] in indices and row["format_version"] <= FORMAT_VERSION:
                            found[row["index"]] = load(row["value"])
        return {} if self.whole_batches and found.keys() != indices else found

    def forget_after(self, version: int) -> None:
        """Later weights were lost, and what they sampled is of no use to those that take their place."""
        for path in self.folder.glob("*.*.*.jsonl"):
            if int(path.name.split(".")[1]) > version:
                path.unlink()
