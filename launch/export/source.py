"""A run directory, read as data that anybody may have written. No link or path leads out of it."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ...configs.errors import UserError, suggest
from ...configs.model import split_revision
from ...configs.redaction import masked
from ...configs.schema import Recipe
from ...envs.logs.content import Unusable, validated
from ...envs.storage import Record, first_problem, parse_record
from ...training.models.revision import PinnedModel
from ...training.run.records import STAGE_NAME, RunRecord, StageStart, Summary

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=Record)
_log = logging.getLogger(__name__)


class StoredRun:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        if not self.find("run.json"):
            raise UserError(f"{path}: is not a termrise run, since it has no run.json; give the folder of run.dir")
        record = self.read("run.json", RunRecord)
        masked(record.recipe)  # an older run has its secrets, which `redact` must know
        self.id, self.recipe = record.id, _stored_recipe(record.recipe, self.path / "run.json")
        asked = self.recipe.model.precision
        self.in_fp32 = asked == "fp32" or (asked == "auto" and record.precision.get("cpu") == "float32")
        self.finished = self.read("summary.json", Summary).stages if self.find("summary.json") else []
        self.skipped = 0

    @property
    def base_model(self) -> tuple[str, bool]:
        """A name that shows nothing of the machine, and whether it is the Hub's."""
        name = split_revision(self.recipe.model.name)[0]
        on_hub = bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(name).exists()
        return name if on_hub else Path(name).name, on_hub

    @property
    def base_commit(self) -> str:
        return self.read("model.json", PinnedModel).commit if self.find("model.json") else ""

    def stage_names(self, only: str | None) -> list[str]:
        """The finished stages in their order, and then any that is under way."""
        names = [stage.name for stage in self.finished]
        begun = sorted(entry.name for entry in self.inside("stages").glob("*") if re.fullmatch(STAGE_NAME, entry.name))
        names = list(dict.fromkeys(names + begun))
        if only is not None and only not in names:
            raise UserError(f'--stage: {self.path} has no stage "{only}"; {suggest(only, names)}')
        return names if only is None else [only]

    def config_of(self, name: str) -> dict[str, Any]:
        """A stage's recipe keys."""
        return self.read(f"stages/{name}/stage.json", StageStart).config or {}

    def inside(self, relative: str) -> Path:
        try:
            path = (self.path / relative).resolve()
        except (ValueError, RuntimeError) as error:  # a null byte, or links in a circle
            raise UserError(f"{self.path}: {relative} is no usable path ({error})") from error
        if not path.is_relative_to(self.path):
            raise UserError(
                f"{self.path}: {relative} leads out of the run, where an export does not follow; put a copy there"
            )
        return path

    def find(self, relative: str) -> Path | None:
        if not (path := self.inside(relative)).exists():
            return None
        if not path.is_file():
            raise UserError(f"{path}: is not a plain file; put back the one that the run wrote")
        return path

    def read(self, relative: str, shape: type[R]) -> R:
        return shape.read(self.find(relative) or self.inside(relative))

    def rows(self, relative: str) -> Iterator[tuple[int, dict[str, Any]]]:
        """With their line numbers. A live run's last line may be half written, and is passed over."""
        if not (path := self.find(relative)):
            return
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    return
                try:
                    yield number, parse_record(line, f"{path}, line {number}")
                except ValueError:
                    self.skip(relative, number, "it is damaged")

    def skip(self, relative: str, line: int, reason: object) -> None:
        self.skipped += 1
        if self.skipped <= 10:
            _log.warning("skipped %s, line %d: %s", self.path / relative, line, reason)


def _stored_recipe(keys: dict[str, Any], where: Path) -> Recipe:
    try:
        return Recipe.from_stored(keys)
    except ValidationError as error:
        raise UserError(f"{where}: {first_problem(error)}; put back the file that the run wrote") from error


def checked(shape: type[M], value: Any, where: Path) -> M:
    try:
        return validated(shape, value)
    except Unusable as reason:
        raise UserError(f"{where}: {reason}; put back the file that the run wrote") from reason
