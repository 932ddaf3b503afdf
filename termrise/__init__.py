"""termrise trains terminal agents. Each name here is imported when it is first used, so importing this is quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_NAMES = {
    "launch.api": ("train", "evaluate", "TrainResult"),
    "configs.loader": ("load_recipe",),
    "configs.schema": ("Recipe",),
    "configs.errors": ("UserError", "MachineError"),
    "training.evaluation.repeated": ("BenchmarkResult",),
    # For plug-ins
    "configs.stages": ("SftConfig",),
    "training.algorithms.advantages": ("Estimate",),
    "training.algorithms.batch": ("Batch",),
    "training.rollout.loop": ("Job",),
    "training.rollout.messages": ("Sampling",),
    "training.stage": ("State", "StageContext"),
    "training.stages.sft.examples": ("examples_of",),
    "training.stages.sft.trainer": ("fine_tune",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from .configs.errors import MachineError as MachineError
    from .configs.errors import UserError as UserError
    from .configs.loader import load_recipe as load_recipe
    from .configs.schema import Recipe as Recipe
    from .configs.stages import SftConfig as SftConfig
    from .launch.api import TrainResult as TrainResult
    from .launch.api import evaluate as evaluate
    from .launch.api import train as train
    from .training.algorithms.advantages import Estimate as Estimate
    from .training.algorithms.batch import Batch as Batch
    from .training.evaluation.repeated import BenchmarkResult as BenchmarkResult
    from .training.rollout.loop import Job as Job
    from .training.rollout.messages import Sampling as Sampling
    from .training.stage import StageContext as StageContext
    from .training.stage import State as State
    from .training.stages.sft.examples import examples_of as examples_of
    from .training.stages.sft.trainer import fine_tune as fine_tune


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'termrise' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
