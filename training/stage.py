"""The Stage seam: `run(state) -> state`, and what a stage is given to work with."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from transformers import PreTrainedModel

from ..configs.schema import Recipe
from ..envs.pool.pool import Pool
from ..envs.seeds import derive_seed
from .models.actor import load_actor, save_actor
from .models.architecture import has_plain_attention
from .models.hardware import Hardware
from .models.packing import Packer
from .rollout.episode import Episode
from .rollout.loop import Job
from .rollout.scaffolds import Scaffold
from .rollout.stream import Rollouts
from .store.run_dir import State, append_records
from .tracking import Tracker

__all__ = ["Context", "Stage", "State"]


class Stage(Protocol):
    def run(self, state: State) -> State:
        """Finds the sampler holding `state.actor`, and leaves it holding the actor that is returned."""


@dataclass(frozen=True)
class Context:
    name: str
    folder: Path
    recipe: Recipe
    hardware: Hardware
    pool: Pool
    rollouts: Rollouts
    tracker: Tracker

    def seed(self, *parts: object) -> int:
        return derive_seed(self.recipe.run.seed, self.name, *parts)

    def roll_out(self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None) -> list[Episode]:
        """Runs training tasks, and records their outcomes in the pool and their episodes on disk."""
        with self.tracker.timed("rollout"):
            episodes = self.rollouts.submit(jobs, on_done).result()
        for job, episode in zip(jobs, episodes, strict=True):
            helped = bool(job.examples) or episode.trajectory.scaffold != Scaffold.name
            self.pool.record(job.task, episode.trajectory.verdict.outcome, helped)
        self.keep("episodes", ({"step": self.tracker.step, **episode.record()} for episode in episodes))
        return episodes

    def keep(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        append_records(self.folder / f"{name}.jsonl", records)

    def load_actor(self, state: State) -> PreTrainedModel:
        return load_actor(state.actor, self.hardware, self.recipe.model.freeze_embeddings)

    def save_actor(self, model: PreTrainedModel) -> str:
        # Not pass_env or kind: a model that is shared must not open the host to tasks.
        limits = {"max_output_bytes", "command_timeout_s"}
        settings = self.recipe.model_dump(mode="json", include={"rollout": True, "eval": True, "sandbox": limits})
        save_actor(model, self.rollouts.policy.template.tokenizer, self.folder / "actor", settings)
        return str(self.folder / "actor")

    def packer(self, model: PreTrainedModel) -> Packer:
        return Packer(self.recipe.model.micro_batch_tokens if has_plain_attention(model) else 0, self.hardware.device)
