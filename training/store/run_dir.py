"""The run directory, which is the record. docs/runs.md describes its files."""

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.schema import Recipe
from ...envs.folders import claimed, refuse_changes
from ...envs.storage import read_record, stamped, write_record, write_text


@dataclass(frozen=True)
class State:
    """What crosses from one stage to the next."""

    actor: str
    critic: Path | None = None
    pool: Path | None = None


class RunDir:
    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path, self._model = path, recipe.model.name
        self.metrics = path / "metrics.jsonl"
        summary = path / "summary.json"
        self.stages: list[dict[str, Any]] = read_record(summary)["stages"] if summary.exists() else []
        if (path / "run.json").exists():
            record = read_record(path / "run.json")
            self.id = record["id"]
            self._refuse_other_recipe(Recipe.model_validate(record["recipe"]), recipe)
        else:
            self.id = uuid.uuid4().hex[:12]
        write_record(path / "run.json", {"id": self.id, "recipe": recipe.model_dump(mode="json")})

    def state(self) -> State:
        """Where the last finished stage left off."""
        last = self.stages[-1] if self.stages else {}
        actor, critic, pool = (last.get(key) and self.path / last[key] for key in ("actor", "critic", "pool"))
        return State(str(actor or self._model), critic, pool)

    def stage_folder(self, name: str) -> Path:
        return self.path / "stages" / name

    def discard_unfinished(self, names: Iterable[str]) -> int:
        """Removes what unfinished stages wrote, since they start again. Returns the next step's number."""
        finished = {stage["name"] for stage in self.stages}
        for name in set(names) - finished:
            shutil.rmtree(self.stage_folder(name), ignore_errors=True)
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["stage"] in finished]
        write_text(self.metrics, "".join(kept))
        return len(kept)

    def finish_stage(
        self, name: str, seconds: float, state: State, evaluation: dict[str, Any] | None, taught_by: Iterable[str] = ()
    ) -> None:
        """The one write that makes a stage count. Paths are relative, so that the directory can be moved.

        A stage that leaves the actor alone has no `evaluation`, and repeats the last.
        """
        paths = {
            "actor": None if state.actor == self._model else Path(state.actor),
            "critic": state.critic,
            "pool": state.pool,
        }
        relative = {key: path and str(path.relative_to(self.path)) for key, path in paths.items()}
        about = {"name": name, "seconds": round(seconds, 1), "taught_by": list(taught_by)}
        result = {**self.stages[-1]["eval"], "vs_previous": None} if evaluation is None else evaluation
        self.stages.append({**about, **relative, "evaluated": evaluation is not None, "eval": result})
        write_record(self.path / "summary.json", {"stages": self.stages})

    def _refuse_other_recipe(self, stored: Recipe, given: Recipe) -> None:
        """Only what finished stages depend on is fixed, so that a failed stage's keys can be mended."""
        if not self.stages:
            return
        finished = len(self.stages) - 1

        def fixed(recipe: Recipe) -> dict[str, Any]:
            free = {
                "run": {"dir"},
                "model": {"device", "precision", "micro_batch_tokens", "activations"},
                "rollout": {"concurrency", "cache_tokens", "sampler", "harbor_env"},
                **dict.fromkeys(("wandb", "endpoint", "author", "evolve", "rig", "parallel", "vllm", "cluster"), True),
            }
            keys = recipe.model_dump(mode="json", exclude=free)  # type: ignore[arg-type]
            return {**keys, "stages": dict(enumerate(keys["stages"][:finished]))}

        refuse_changes(fixed(stored), fixed(given), f"run.dir: {self.path} holds a run of another recipe")


@contextmanager
def open_run_dir(recipe: Recipe) -> Iterator[RunDir]:
    with claimed(recipe.run.dir, "run", "run.dir") as path:
        yield RunDir(path, recipe)


def stamp_of(model: str) -> dict[str, Any]:
    """What a stage's model says of its training. Any other model says nothing."""
    path = Path(model) / "termrise.json"
    return {"settings": {}, "taught_by": []} | (read_record(path) if path.is_file() else {})


def append_records(path: Path, records: Iterable[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(map(stamped, records))
