"""Runs every check in turn. Some use what an earlier one read, and do without it if that one failed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...configs.loader import load_recipe
from ...configs.model import ModelConfig
from ...configs.schema import Recipe
from ...configs.stages import RsrConfig
from ...envs.pool.sources import Sources, read_sources
from ...envs.runtime.images.store import store_folder
from ...training.data.preview import preview
from ...training.runner.checks import check_model, check_names, check_recipe, require_stages
from ..sizing.shape import Shape, read_shape
from . import machine, services, tasks
from .findings import BAD_INPUT, Finding, attempt, within, without_secrets

_NO_MODEL = "none"
_MODEL_TIMEOUT_S = 60


class Examination:
    def __init__(self, source: str | None, overrides: Sequence[str]) -> None:
        self._source, self._overrides = source, overrides
        self.recipe = Recipe(model=ModelConfig(name=_NO_MODEL))
        """The defaults, until the user's has been read."""
        self.sources: Sources | None = None
        self._has_recipe = self._unreadable = False
        self._shape: Shape | None = None
        self._tokenizer: Any = None
        self._placement = tasks.Placement()
        self._found: dict[str, Finding] = {}

    def findings(self) -> Iterator[tuple[str, Finding]]:
        checks: dict[str, Callable[[], Finding]] = {
            "recipe": self._read_recipe,
            "sandbox": lambda: machine.sandbox(self.recipe.sandbox),
            "tasks": self._read_tasks,
            "docker": lambda: machine.docker(
                self.recipe.sandbox, self._placement.sandboxes["docker"], self._placement.waiting
            ),
            "gate": self._gate,
            "model": self._model,
            "gpus": lambda: machine.gpus(self.recipe, self._shape),
            "vllm": lambda: services.vllm(self.recipe, self._tokenizer),
            "deepspeed": lambda: machine.deepspeed(self.recipe),
            "disk": lambda: machine.disk(self.recipe, self._shape, self._has_recipe),
            "wandb": lambda: services.wandb(self.recipe.wandb),
            "endpoint": self._endpoint,
            "author": self._author,
        }
        for name, check in checks.items():
            self._found[name] = self.shown(attempt(check))
            yield name, self._found[name]

    def shown(self, finding: Finding) -> Finding:
        recipe = self.recipe
        keys = [section.api_key_env for section in (recipe.vllm, recipe.endpoint, recipe.author) if section]
        return without_secrets(finding, [*keys, *recipe.sandbox.pass_env])

    def _read_recipe(self) -> Finding:
        self._unreadable = True
        self.recipe = load_recipe(self._source, self._overrides, None if self._source else self.recipe.model_dump())
        self._unreadable, self._has_recipe = False, self._source is not None
        if not self._source:
            return Finding("not needed", "none is given, so the machine is checked for the defaults")
        require_stages(self.recipe)
        check_names(self.recipe)
        return Finding("ok", f"{self._source}: {', '.join(self.recipe.stage_names())}")

    def _absent(self) -> Finding:
        if self._unreadable:
            return Finding("warning", "not checked", "mend the recipe first")
        return Finding("not needed", "no recipe is given")

    def _read_tasks(self) -> Finding:
        if not self._has_recipe:
            return self._absent()
        recipe = self.recipe
        if self._found["recipe"].status == "ok":  # the model has a check of its own
            unnamed = recipe.model.model_copy(update={"name": "termrise/none"})
            self.sources = check_recipe(recipe.model_copy(update={"model": unnamed}))
        else:
            self.sources = read_sources(recipe.tasks, store_folder(recipe.sandbox))
        self._placement = tasks.place(recipe, self.sources)
        return tasks.tasks(preview(recipe, self.sources), self._placement)

    def _gate(self) -> Finding:
        if not self._has_recipe:
            return self._absent()
        if failed := [name for name in ("sandbox", "tasks", "docker") if self._found[name].status == "failed"]:
            return Finding("warning", "not checked", f"mend {' and '.join(failed)} first")
        assert self.sources
        return tasks.gate(self.recipe, self.sources)

    def _model(self) -> Finding:
        recipe, name = self.recipe, self.recipe.model.name
        if name == _NO_MODEL and not self._has_recipe:
            return self._absent()
        check_model(recipe)
        from ...training.samplers.local import load_template  # slow to import

        late = f"model.name: the Hub did not give {name} in time; check the network, or download it and give its folder"
        self._tokenizer = within(_MODEL_TIMEOUT_S, lambda: load_template(recipe), late).tokenizer
        with suppress(OSError, ValueError, KeyError):  # another layout only goes without estimates
            self._shape = read_shape(recipe.model.source)
        size = f", {self._shape.parameters / 1e6:,.0f}M parameters" if self._shape else ""
        detail = f"{name}{size}; its chat template suits the {recipe.rollout.protocol} protocol"
        if Path(name).is_dir() and not any(Path(name).glob("*.safetensors")) and not any(Path(name).glob("*.bin")):
            return Finding("failed", f"model.name: {name} has no weights", "download the whole model", BAD_INPUT)
        return Finding("ok", detail)

    def _endpoint(self) -> Finding:
        used = any(isinstance(stage, RsrConfig) and stage.uses_endpoint for stage in self.recipe.stages)
        return services.endpoint(self.recipe.endpoint, used or not self._has_recipe)

    def _author(self) -> Finding:
        recipe = self.recipe
        used = recipe.pool.evolve_ahead or any(stage.kind in ("evolve", "rig") for stage in recipe.stages)
        return services.endpoint(recipe.author, used or not self._has_recipe or bool(recipe.steer))
