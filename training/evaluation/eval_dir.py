"""The folder of an evaluation. Each attempt's trajectory is also its record."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.redaction import masked
from ...configs.sandbox import CHANGEABLE_KEYS
from ...configs.schema import Recipe
from ...envs.digests import digest
from ...envs.folders import refuse_changes
from ...envs.logs.content import Unusable
from ...envs.logs.read_atif import Log, read_atif
from ...envs.storage import read_record, write_record, write_text
from ...envs.tasks.task import Task
from ...envs.trajectory import Trajectory
from ..models.revision import keep_commit
from ..rollout.episode import Episode

# What an attempt depends on. The rest, such as a server's address, may change between two starts.
_FIXED: Any = {"run": {"seed"}, "model": {"name", "revision"}, "rollout": True, "eval": True, "sandbox": True}
_FREE: Any = {
    "rollout": {"concurrency", "cache_tokens", "sampler", "harbor_env", "error_retries"},
    "sandbox": CHANGEABLE_KEYS,
    "eval": {"repeats"},
}


@dataclass(frozen=True)
class EvalDir:
    path: Path
    recipe: Recipe

    def begin(self) -> None:
        record = self.path / "evaluation.json"
        if record.exists() and any(self.path.glob("attempts/*.json")):
            recipes = (Recipe.from_stored(read_record(record)["recipe"]), self.recipe)
            stored, given = (recipe.model_dump(mode="json", include=_FIXED, exclude=_FREE) for recipe in recipes)
            refuse_changes(stored, given, f"--out: {self.path} holds an evaluation with other settings")
        write_record(record, {"recipe": self.recipe.model_dump(mode="json", include=_FIXED)})
        keep_commit(self.recipe.model, self.path)
        (self.path / "results.json").unlink(missing_ok=True)

    def keep(self, task: Task, run: int, episode: Episode) -> None:
        write_text(self._file(task, run), json.dumps(episode.atif(masked(self.recipe.model.name))))

    def find(self, task: Task, run: int) -> Log | None:
        return _read(self._file(task, run))

    def unversioned(self, task: Task, runs: Iterable[int]) -> dict[int, Trajectory]:
        """By run, the finished attempts that an earlier release stored under the task's name and instruction alone."""
        logs = {
            run: _read(self._file(task, run, versioned=False)) for run in runs if not self._file(task, run).exists()
        }
        return {run: log.trajectory for run, log in logs.items() if log and log.trajectory.verdict.outcome != "error"}

    def adopt(self, task: Task, runs: Iterable[int]) -> None:
        for run in runs:
            self._file(task, run, versioned=False).rename(self._file(task, run))

    def finish(self, summary: dict[str, Any], attempts: list[dict[str, Any]], versions: dict[str, Any]) -> None:
        write_record(self.path / "results.json", {"summary": summary, "attempts": attempts, "versions": versions})

    def _file(self, task: Task, run: int, versioned: bool = True) -> Path:
        """A task with any of its files changed is another task."""
        name = re.sub(r"[^A-Za-z0-9-]+", "_", task.name)[:100]
        version = digest(task.name, task.key)[:16] if versioned else digest(task.name, task.instruction)[:8]
        return self.path / "attempts" / f"{name}.{version}.{run}.atif.json"


def _read(path: Path) -> Log | None:
    try:
        return read_atif(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None
    except Unusable as reason:
        if "format_version" in str(reason):
            raise UserError(f"{path}: has a newer format version than this termrise reads; upgrade it") from reason
        return None
