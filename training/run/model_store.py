"""Loads and saves a stage's models, and keeps the sampler's weights in step with them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from transformers import PreTrainedModel

from ...configs.schema import Recipe
from ...envs.seeds import derive_seed
from ..models.actor import load_actor, write_actor
from ..models.hardware import Hardware
from ..models.weights import Weights
from ..rollout.policy import TokenPolicy
from .checkpoints import shared_draft
from .checksums import write_checksums
from .recorder import Recorder
from .records import ModelStamp, shared_settings
from .run_dir import State
from .trained_on import carried_by, noted_teachers


@dataclass(frozen=True)
class ModelStore:
    """Every rank makes each call."""

    recipe: Recipe
    hardware: Hardware
    policy: TokenPolicy
    recorder: Recorder
    start: State
    """What the stage starts from."""
    earlier_teachers: Sequence[str] = ()

    @property
    def version(self) -> int:
        """Of the sampler's weights. It counts the updates of the whole run."""
        return self.policy.sampler.version

    @property
    def teachers(self) -> list[str]:
        """All that the actor has learned from besides its own episodes, so far."""
        return list(dict.fromkeys([*self.earlier_teachers, *noted_teachers(self.recorder.folder)]))

    def training(self) -> AbstractContextManager[None]:
        """Models are used within this block, for which a sampler that shares their GPUs sleeps."""
        return self.policy.sampler.asleep()

    def load_actor(self, state: State) -> PreTrainedModel:
        seed = derive_seed(self.recipe.run.seed, self.recorder.name, "adapter")
        return load_actor(state.actor, self.hardware, self.recipe.model, seed)

    def update_weights(self, actor: PreTrainedModel, version: int | None = None) -> None:
        """Gives the sampler the actor's present weights, by default as the next version."""
        with self.recorder.timed("sync"):
            weights = Weights(actor, self.hardware.ranks)
            self.policy.sampler.load(weights, self.version + 1 if version is None else version)

    def serve(self, state: State, version: int | None = None) -> None:
        """Gives the sampler a stored actor."""
        with self.training():
            self.update_weights(self.load_actor(state), version)

    def save_actor(self, model: PreTrainedModel) -> str:
        """Returns its folder, which also has the tokenizer and says what the actor has trained on."""
        stamp = ModelStamp(
            role="actor", settings=shared_settings(self.recipe.model_dump(mode="json")), taught_by=self.teachers
        )

        def write(folder: Path) -> None:
            write_actor(Weights(model, self.hardware.ranks), self.policy.template.tokenizer, folder, stamp.as_dict())
            if self.hardware.ranks.is_main_process:
                (carried_by(self.start.actor, self.recipe.model) | self.recorder.trained_on.fingerprints).write(folder)

        return str(self.save("actor", write))

    def save(self, name: str, write: Callable[[Path], None]) -> Path:
        """Lets `write` fill a folder of the stage, which appears whole or not at all."""
        with shared_draft(path := self.recorder.folder / name, self.hardware.ranks) as draft:
            write(draft)
            write_checksums(draft, "*.safetensors", self.hardware.ranks)
        return path
