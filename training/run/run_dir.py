"""The run directory, which is the record. docs/runs.md describes its files."""

import json
import logging
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from ...configs.errors import UserError
from ...configs.schema import Recipe
from ...configs.stages import StageConfig
from ...envs.folders import claimed
from ...envs.storage import read_record, stamped, write_record
from .changes import review_changes
from .teachers import note_teacher, through_endpoint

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
        summary = read_record(path / "summary.json") if (path / "summary.json").exists() else {}
        self.stages: list[dict[str, Any]] = summary.get("stages", [])
        self.ended: dict[str, Any] | None = summary.get("ended")
        """Why a run that chooses its stages has ended."""
        self._record = read_record(path / "run.json") if (path / "run.json").exists() else {}
        self.id: str = self._record.setdefault("id", uuid.uuid4().hex[:12])
        if "recipe" in self._record:
            self._go_on_from(Recipe.model_validate(self._record["recipe"]))
        self._record["recipe"] = recipe.model_dump(mode="json")
        write_record(path / "run.json", self._record)

    @property
    def renewed_at(self) -> int:
        """How many stages there were when a run that had ended was last given a new budget or menu."""
        return self._record.get("renewed_at", 0)

    def precision(self, device: str, found: str) -> str:
        """On a CPU `auto` is settled by a timing, which another start might settle otherwise."""
        if self._record.setdefault("precision", {}).setdefault(device, found) == found:
            write_record(self.path / "run.json", self._record)
        return self._record["precision"][device]

    def state(self) -> State:
        """Where the last finished stage left off."""
        return self.state_of(self.stages[-1] if self.stages else self.origin())

    def state_of(self, paths: Mapping[str, Any]) -> State:
        actor, critic, pool = (paths.get(key) and self.path / paths[key] for key in ("actor", "critic", "pool"))
        return State(str(actor or self._recipe.model.name), critic, pool)

    def paths_of(self, state: State) -> dict[str, str | None]:
        """Relative, so that the directory can be moved."""
        actor = None if state.actor == self._recipe.model.name else Path(state.actor)
        paths = {"actor": actor, "critic": state.critic, "pool": state.pool}
        return {key: str(path.relative_to(self.path)) if path else None for key, path in paths.items()}

    def origin(self) -> dict[str, Any]:
        """What a branch began with. Any other run has nothing."""
        return read_record(path) if (path := self.path / INHERITED / "origin.json").exists() else {}

    def stage_folder(self, name: str) -> Path:
        return self.path / "stages" / name

    def next_name(self, kind: str) -> str:
        names = [*self.origin().get("names", ()), *(stage["name"] for stage in self.stages)]
        return f"{kind}-{1 + sum(name.startswith(f'{kind}-') for name in names)}"

    def under_way(self) -> dict[str, Any] | None:
        """The record of the stage that has begun and not finished."""
        finished = {stage["name"] for stage in self.stages}
        paths = (path for path in self.path.glob("stages/*/stage.json") if path.parent.name not in finished)
        return next((read_record(path) | {"name": path.parent.name} for path in paths), None)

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

    def finish_stage(self, about: dict[str, Any], state: State, evaluation: dict[str, Any] | None) -> None:
        """The one write that makes a stage count. One that leaves the actor alone repeats the last `evaluation`."""
        result = evaluation or {**self.stages[-1]["eval"], "vs_previous": None}
        if evaluation is None and "suites" in result:
            result["suites"] = {name: {**suite, "vs_previous": None} for name, suite in result["suites"].items()}
        self.stages.append({**about, **self.paths_of(state), "evaluated": evaluation is not None, "eval": result})
        self.end(None)
        self.tidy()

    def end(self, reason: dict[str, Any] | None) -> None:
        self.ended = reason
        write_record(self.path / "summary.json", {"stages": self.stages, "ended": reason})

    def tidy(self) -> None:
        """A finished stage has no more use for its checkpoints."""
        for stage in self.stages:
            for name in ("checkpoints", "journal"):
                shutil.rmtree(self.stage_folder(stage["name"]) / name, ignore_errors=True)

    def go_back_before(self, folder: Path) -> Path:
        """Unfinishes the stage that wrote `folder`, and all later ones. Returns where their files are put aside."""
        name = folder.parent.name
        if name not in (names := [stage["name"] for stage in self.stages]):
            raise UserError(f"{folder}: damaged; choose a new run.dir, and branch again")
        del self.stages[names.index(name) :]
        (aside := self.path / "damaged" / uuid.uuid4().hex[:8]).mkdir(parents=True)
        for later in self._unfinished():  # first, so that a kill leaves the damage to be found again
            later.rename(aside / later.name)
        self.end(None)
        return aside

    def _unfinished(self) -> set[Path]:
        return set(self.path.glob("stages/*")) - {self.stage_folder(stage["name"]) for stage in self.stages}

    def _go_on_from(self, stored: Recipe) -> None:
        begun, given = self.under_way(), self._recipe
        folder = self.stage_folder(begun["name"]) if begun else None
        # Then the summary is lost, and these stages are not for a changed recipe to clear away.
        if not self.stages and {path.name for path in self.path.glob("stages/*")} - {"base"}:
            raise UserError(f"{self.path / 'summary.json'}: missing; put it back, or choose a new run.dir")
        if not review_changes(stored, given, len(self.stages), folder, self.path):
            for unfinished in self._unfinished():
                shutil.rmtree(unfinished)
            if not self.stages:
                shutil.rmtree(self.path / INHERITED, ignore_errors=True)
        elif begun and begun["config"] and folder and not (self.path / "split.json").exists():
            # A run of an earlier release did not note whom it asked.
            for text in through_endpoint(stored.teachers(TypeAdapter(StageConfig).validate_python(begun["config"]))):
                note_teacher(folder, text)
        if self.ended and (stored.steer, stored.stages) != (given.steer, given.stages):
            self._record["renewed_at"] = len(self.stages)
            self.end(None)


@contextmanager
def open_run_dir(recipe: Recipe) -> Iterator[RunDir]:
    with claimed(recipe.run.dir, "run", "run.dir") as path:
        yield RunDir(path, recipe)


def shared_settings(recipe: BaseModel) -> dict[str, Any]:
    """Those that travel with a model. Not pass_env or kind: a model that is shared must not open the host to tasks."""
    kept: Any = {"rollout": True, "eval": True, "sandbox": {"max_output_bytes", "command_timeout_s"}}
    return recipe.model_dump(mode="json", include=kept, exclude={"rollout": {"sampler", "harbor_env"}})


def stamp_of(model: str) -> dict[str, Any]:
    """What a stage's model says of its training. Any other model says nothing."""
    path = Path(model) / "termrise.json"
    return {"settings": {}, "taught_by": []} | (read_record(path) if path.is_file() else {})


def append_records(path: Path, records: Iterable[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(map(stamped, records))


def read_records(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
