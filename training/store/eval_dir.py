"""The folder of an evaluation. Each attempt's trajectory is also its record."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.schema import Recipe
from ...envs.digests import digest
from ...envs.folders import refuse_changes
from ...envs.logs.content import Unusable
from ...envs.logs.read_atif import Log, read_atif
from ...envs.storage import read_record, write_record, write_text
from ...envs.tasks.task import Task
from ..rollout.episode import Episode

# What an attempt depends on. The rest, such as a server's address, may change between two starts.
_FIXED: Any = {"run": {"seed"}, "model": {"name"}, "rollout": True, "eval": True, "sandbox": True}
_FREE: Any = {
    "rollout": {"concurrency", "cache_tokens", "sampler", "harbor_env", "error_retries"},
    "sandbox": {"store", "docker"},
}


@dataclass(frozen=True)
class EvalDir:
    path: Path
    recipe: Recipe

    def begin(self) -> None:
        record = self.path / "evaluation.json"
        if record.exists() and any(self.path.glob("attempts/*.json")):
            recipes = (Recipe.model_validate(read_record(record)["recipe"]), self.recipe)
            stored, given = (recipe.model_dump(mode="json", include=_FIXED, exclude=_FREE) for recipe in recipes)
            refuse_changes(stored, given, f"--out: {self.path} holds an evaluation with other settings")
        write_record(record, {"recipe": self.recipe.model_dump(mode="json", include=_FIXED)})
        (self.path / "results.json").unlink(missing_ok=True)

    def keep(self, task: Task, run: int, episode: Episode) -> None:
        write_text(self._file(task, run), json.dumps(episode.atif(self.recipe.model.name)))

    def find(self, task: Task, run: int) -> Log | None:
        try:
            return read_atif(json.loads((path := self._file(task, run)).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None
        except Unusable as reason:
            if "format_version" in str(reason):
                raise UserError(f"{path}: has a newer format version than this termrise reads; upgrade it") from reason
            return None

    def finish(self, summary: dict[str, Any], attempts: list[dict[str, Any]]) -> None:
        write_record(self.path / "results.json", {"summary": summary, "attempts": attempts})

    def _file(self, task: Task, run: int) -> Path:
        """A task whose instruction has changed is another task."""
        name = re.sub(r"[^A-Za-z0-9-]+", "_", task.name)[:100]
        return self.path / "attempts" / f"{name}.{digest(task.name, task.instruction)[:8]}.{run}.atif.json"
