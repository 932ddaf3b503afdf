"""The run directory, which is the record. docs/reference/run-directory.md describes its files."""

import json
import logging
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.schema import Recipe
from ...configs.stage_kinds import parse_stage
from ...configs.stages import StageConfig
from .changes import review_changes
from .records import Decision, Origin, RunRecord, StageRecord, StageStart, StateRecord, Summary
from .trained_on import note_teacher, through_endpoint

_log = logging.getLogger(__name__)
INHERITED = "inherited"


@dataclass(frozen=True)
class State:
    """What crosses from one stage to the next."""

    actor: str
    critic: Path | None = None
    pool: Path | None = None


class RunDir:
    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path, self._recipe, self.metrics = path, recipe, path / "metrics.jsonl"
        self.summary = Summary.read(path / "summary.json") if (path / "summary.json").exists() else Summary()
        known = (path / "run.json").exists()
        self.record = RunRecord.read(path / "run.json") if known else RunRecord(id=uuid.uuid4().hex[:12])
        if self.record.recipe:
            self._go_on_from(Recipe.from_stored(self.record.recipe))
        self._update_record(recipe=recipe.model_dump(mode="json"))

    @property
    def stages(self) -> list[StageRecord]:
        """The finished stages, starting with the evaluation of the base model."""
        return self.summary.stages

    @property
    def is_finished(self) -> bool:
        recipe = self._recipe
        return bool(self.summary.ended) if recipe.chooses_stages else len(self.stages) > len(recipe.stages)

    @property
    def latest(self) -> StateRecord:
        """What the last finished stage left, or else what the run began with."""
        return self.stages[-1] if self.stages else self._origin()

    def precision(self, device: str, found: str) -> str:
        """On a CPU `auto` is settled by a timing, which another start might settle otherwise. The first stands."""
        self._update_record(precision={device: found} | self.record.precision)
        return self.record.precision[device]

    def state(self, record: StateRecord | None = None) -> State:
        """By default, where the last finished stage left off."""
        paths = record or self.latest
        actor, critic, pool = (self.path / path if path else None for path in (paths.actor, paths.critic, paths.pool))
        return State(str(actor or self._recipe.model.name), critic, pool)

    def paths_of(self, state: State) -> dict[str, Any]:
        """Relative, so that the directory can be moved."""
        actor = None if state.actor == self._recipe.model.name else Path(state.actor)
        paths = {"actor": actor, "critic": state.critic, "pool": state.pool}
        return {key: str(path.relative_to(self.path)) if path else None for key, path in paths.items()}

    def stage_folder(self, name: str) -> Path:
        return self.path / "stages" / name

    def next_name(self, stage: StageConfig) -> str:
        return stage.name_after([*self._origin().names, *(each.name for each in self.stages)])

    def under_way(self) -> StageStart | None:
        """The stage that has begun and not finished."""
        paths = (folder / "stage.json" for folder in self._unfinished())
        return next((StageStart.read(path) for path in paths if path.exists()), None)

    def evaluations(self) -> list[Path]:
        """The passed.json of each stage that has one."""
        return [self.stage_folder(stage.name) / "passed.json" for stage in self.stages if stage.evaluated]

    def metric_lines(self) -> list[str]:
        """Up to the first that a kill or a full disk has cut short."""
        lines: list[str] = []
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError), self.metrics.open("rb") as file:
            for line in file:
                if not line.endswith(b"\n") or json.loads(line)["step"] != len(lines):
                    break
                lines.append(line.decode())
        if self.metrics.exists() and self.metrics.read_bytes().count(b"\n") > len(lines):
            shutil.copyfile(self.metrics, aside := self.path / f"metrics.damaged-{uuid.uuid4().hex[:8]}")
            _log.warning(
                "%s is damaged from line %d on, and is cut there; %s is a copy", self.metrics, len(lines) + 1, aside
            )
        return lines

    def write_summary(self, stages: list[StageRecord], ended: Decision | None = None) -> None:
        """The one write that makes a stage count as finished."""
        self.summary = Summary(stages=stages, ended=ended)
        self.summary.write(self.path / "summary.json")
        self.tidy()

    def tidy(self) -> None:
        """A finished stage has no more use for its checkpoints."""
        for stage in self.stages:
            for name in ("checkpoints", "journal"):
                shutil.rmtree(self.stage_folder(stage.name) / name, ignore_errors=True)

    def go_back_before(self, folder: Path) -> Path:
        """Unfinishes the stage that wrote `folder`, and all later ones. Returns where their files are put aside."""
        name = folder.parent.name
        if name not in (names := [stage.name for stage in self.stages]):
            raise UserError(f"{folder}: damaged; choose a new run.dir, and branch again")
        self.summary = Summary(stages=self.stages[: names.index(name)])
        (aside := self.path / "damaged" / uuid.uuid4().hex[:8]).mkdir(parents=True)
        for later in self._unfinished():  # first, so that a kill leaves the damage to be found again
            later.rename(aside / later.name)
        self.write_summary(self.stages)
        return aside

    def _origin(self) -> Origin:
        return Origin.read(path) if (path := self.path / INHERITED / "origin.json").exists() else Origin()

    def _update_record(self, **fields: Any) -> None:
        self.record = self.record.model_copy(update=fields)
        self.record.write(self.path / "run.json")

    def _unfinished(self) -> set[Path]:
        return set(self.path.glob("stages/*")) - {self.stage_folder(stage.name) for stage in self.stages}

    def _go_on_from(self, stored: Recipe) -> None:
        begun, given = self.under_way(), self._recipe
        folder = self.stage_folder(begun.name) if begun else None
        # Then the summary is lost, and these stages are not for a changed recipe to clear away.
        if not self.stages and {path.name for path in self.path.glob("stages/*")} - {"base"}:
            raise UserError(f"{self.path / 'summary.json'}: missing; put it back, or choose a new run.dir")
        if not review_changes(stored, given, len(self.stages), folder, self.path):
            for unfinished in self._unfinished():
                shutil.rmtree(unfinished)
            if not self.stages:
                shutil.rmtree(self.path / INHERITED, ignore_errors=True)
        elif begun and begun.config and folder and not (self.path / "split.json").exists():
            # A run of an earlier release did not note whom it asked.
            for text in through_endpoint(parse_stage(begun.config).teachers(stored.endpoint)):
                note_teacher(folder, text)
        if self.summary.ended and (stored.steer, stored.stages) != (given.steer, given.stages):
            self.record = self.record.model_copy(update={"renewed_at": len(self.stages)})
            self.write_summary(self.stages)
