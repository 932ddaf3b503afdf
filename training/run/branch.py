"""Starting a run from a stage of another. The branch takes its own copy, and then needs its parent no more."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...configs.errors import UserError, suggest
from ...configs.redaction import masked
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ...envs.dedup.fingerprints import read_fingerprints
from ...envs.folders import differences
from ...envs.pool.scheduler import Entry
from ...envs.storage import atomically, read_record, stamped, write_record, write_text
from ...envs.tasks.task import Task
from .places import FILE, Place, read_places, write_places
from .records import Origin, RunRecord, StageRecord, Summary
from .run_dir import INHERITED

_KEY = "run.branch_from"


@dataclass(frozen=True)
class Parent:
    path: Path
    stages: list[StageRecord]
    """Up to the one that is branched from."""

    @property
    def names(self) -> list[str]:
        """With its own forebears', since a branch's stages are numbered on from them."""
        origin = self.path / INHERITED / "origin.json"
        return [*(Origin.read(origin).names if origin.exists() else ()), *(s.name for s in self.stages[1:])]

    def places(self, recipe: Recipe) -> dict[str, Place]:
        """A branch with the same `tasks` has the same split."""
        return read_places(self.path) if agrees(self.path, recipe, "tasks") else {}

    def inside(self, relative: str) -> Path:
        if not (path := (self.path / relative).resolve()).is_relative_to(self.path) or not path.exists():
            raise UserError(f"{_KEY}: {self.path} does not hold {relative}; choose another stage")
        return path


def agrees(run: Path, recipe: Recipe, section: str) -> bool:
    """Whether a stored run has this section of the recipe too."""
    stored = Recipe.from_stored(RunRecord.read(run / "run.json").recipe)
    return stored.model_dump(mode="json")[section] == recipe.model_dump(mode="json")[section]


def earlier_names(recipe: Recipe) -> list[str]:
    """Of the stages before a branch. It checks the parent, unless the branch has been made already."""
    if not recipe.run.branch_from:
        return []
    origin = Path(recipe.run.dir).expanduser() / INHERITED / "origin.json"
    return Origin.read(origin).names if origin.exists() else _read_parent(recipe).names


def inherit(recipe: Recipe, run: Path) -> None:
    """Weights are linked where the file system allows, since neither run ever changes them."""
    if not recipe.run.branch_from or (run / INHERITED).exists():
        return
    parent = _read_parent(recipe)
    stage = parent.stages[-1]
    models = {key: path for key, path in (("actor", stage.actor), ("critic", stage.critic)) if path}
    with atomically(run / INHERITED) as draft:
        draft.mkdir()
        for key, path in models.items():
            shutil.copytree(parent.inside(path), draft / key, copy_function=_link_weights)
        if stamp := (draft / "actor/termrise.json").exists() and read_record(draft / "actor/termrise.json"):
            write_record(draft / "actor/termrise.json", masked(stamp))  # an older run's may hold a secret
        if stage.actor:
            read_fingerprints(parent.inside(stage.actor)).write(draft / "actor")
        # The pool names the tasks that it grew by their place in the parent.
        grown = [f"stages/{each.name}/{name}" for each in parent.stages for name in ("evolved", "rigged")]
        for relative in (*grown, f"{INHERITED}/stages", f"{INHERITED}/{INHERITED}"):
            if (parent.path / relative).exists():
                shutil.copytree(parent.inside(relative), draft / relative, symlinks=True)
        pool = read_record(parent.inside(str(stage.pool)))
        if not agrees(parent.path, recipe, "sandbox"):
            pool["rejected"] = []
        write_text(draft / "pool.json", stamped(pool))
        write_places(draft, parent.places(recipe))
        paths = {key: f"{INHERITED}/{key}" for key in models}
        origin = Origin(names=parent.names, taught_by=stage.taught_by, weights_version=stage.weights_version, **paths)
        origin.write(draft / "origin.json")


def starting_point(recipe: Recipe) -> tuple[str, dict[str, Place]]:
    """The model that a run starts from, and the places that its tasks have already."""
    inherited = Path(recipe.run.dir).expanduser() / INHERITED
    if not recipe.run.branch_from:
        return recipe.model.name, {}
    if inherited.exists():
        actor = inherited / "actor"
        places = read_places(inherited) if (inherited / FILE).exists() else {}
        return str(actor) if actor.exists() else recipe.model.name, places
    parent = _read_parent(recipe)
    relative = parent.stages[-1].actor
    return str(parent.inside(relative)) if relative else recipe.model.name, parent.places(recipe)


def refuse_leak(run: Path, held_out: Sequence[Task]) -> None:
    """Of an evolved lineage. The actor's fingerprints tell of the tasks themselves."""
    entries = [Entry(*row) for row in read_record(run / INHERITED / "pool.json")["tasks"]]
    every, evolved = {entry.lineage for entry in entries}, {entry.lineage for entry in entries if entry.generation}
    if leaked := [task.name for task in held_out if task.lineage in (every if task.own_lineage else evolved)]:
        raise UserError(
            f"{_KEY}: that run trained on {len(leaked)} tasks that this one holds out, such as {leaked[0]}; "
            "hold out others, or split the tasks as it did"
        )


def _read_parent(recipe: Recipe) -> Parent:
    folder = Path(recipe.run.branch_from or "").expanduser().resolve()
    run = folder.parent.parent if folder.parent.name == "stages" else folder
    if not (run / "summary.json").exists():
        raise UserError(f"{_KEY}: {folder} is no finished stage of a run; give one such as runs/first/stages/rpr-1")
    if run == Path(recipe.run.dir).expanduser().resolve():
        raise UserError(f"{_KEY}: a branch needs a folder of its own; set run.dir to a new one")
    stages = Summary.read(run / "summary.json").stages
    names = [stage.name for stage in stages]
    if run != folder and folder.name not in names:
        raise UserError(f'{_KEY}: {run} has no finished stage "{folder.name}"; {suggest(folder.name, names)}')
    parent = Parent(run, stages if run == folder else stages[: names.index(folder.name) + 1])
    models = (RunRecord.read(run / "run.json").recipe["model"], recipe.model.model_dump(mode="json"))
    if listing := differences(*({"model": {key: model[key] for key in ("name", "lora")}} for model in models)):
        raise UserError(f"{_KEY}: {run} trained another model; use its keys:{listing}")
    first = next((s for s in recipe.stages if isinstance(s, RprConfig) and s.uses_critic), None)
    if first and not (first.critic.cold_start or parent.stages[-1].critic or recipe.chooses_stages):
        key = f"stages[{recipe.stages.index(first)}].critic.cold_start"
        raise UserError(f"{key}: {folder} has no critic; set it to true to start a new one")
    return parent


def _link_weights(source: str, target: str) -> None:
    if source.endswith(".safetensors"):
        try:
            return os.link(source, target)
        except OSError:
            pass
    shutil.copy2(source, target)
