"""The interface of a stage, and what a stage is given to work with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..configs.schema import Recipe
from ..envs.pool.pool import Pool
from ..envs.seeds import derive_seed
from .data.collector import Collector
from .evaluation.evaluator import Evaluator
from .models.hardware import Hardware
from .rollout.policy import TokenPolicy
from .rollout.stream import Rollouts
from .run.checkpoints import CheckpointManager
from .run.model_store import ModelStore
from .run.recorder import Recorder
from .run.run_dir import State

__all__ = ["Stage", "StageContext", "State"]


@dataclass(frozen=True)
class StageContext:
    name: str
    folder: Path
    recipe: Recipe
    hardware: Hardware
    pool: Pool
    """The training tasks."""
    rollouts: Rollouts[TokenPolicy]
    """Runs any work that needs the policy. For training episodes, use `collector`."""
    collector: Collector
    models: ModelStore
    evaluator: Evaluator
    recorder: Recorder
    checkpoints: CheckpointManager
    earlier: Sequence[Path] = ()
    """The folders of the stages before this one that were kept."""

    def seed(self, *parts: object) -> int:
        """A seed that depends only on the run's seed, the stage's name and `parts`."""
        return derive_seed(self.recipe.run.seed, self.name, *parts)


class Stage(Protocol):
    """A stage's class also has a `Config`, which is the pydantic model of its recipe keys."""

    def __init__(self, config: Any, context: StageContext) -> None: ...

    def run(self, state: State) -> State:
        """Finds the sampler holding `state.actor`, and leaves it holding the actor that is returned.

        A stage whose training diverges, and that has no better checkpoint, returns `state` as it came.
        """
