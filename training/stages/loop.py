"""The loop that SFT and PPO share. Between two steps it validates, takes checkpoints, and stops when asked to."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol, Self

from ...configs.errors import MachineError
from .. import stopping
from ..run.records import Decision
from ..stage import StageContext
from ..steering.decisions import Cost
from ..steering.early_stopping import EarlyStopping


class Stateful(Protocol):
    """A piece of a stage's state that goes into a checkpoint as JSON."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any) -> None: ...


class Trainable(Protocol):
    """A model with its optimiser."""

    def save_checkpoint(self, folder: Path, name: str) -> None: ...

    def load_checkpoint(self, folder: Path, name: str) -> None: ...


class _Abandoned(MachineError):
    """All ranks raise it at once."""


class TrainLoop:
    """Within its `with` block a signal waits for the end of a step, and the run stops after a checkpoint.

    An `on_policy` loop updates the sampler at every step. Any other does so only in order to validate.
    """

    def __init__(self, context: StageContext, steps: int, on_policy: bool, parts: Mapping[str, Stateful]) -> None:
        self._context, self._steps, self._on_policy, self._parts = context, steps, on_policy, parts
        self._early_stopping = EarlyStopping(context.recipe.steer, context.evaluator)
        # Without rollouts in the loop, a sampler that sleeps on the trainer's GPUs is never woken.
        sleeps = not on_policy and context.recipe.rollout.sampler == "vllm" and context.recipe.vllm.share_gpus
        self._validates = bool(context.recipe.steer) and not sleeps
        self._training = context.models.training if on_policy else nullcontext  # SFT holds that block throughout
        self._ending: Decision | None = None
        self.diverged = False
        self._restore_progress(context.checkpoints.resumed.position if context.checkpoints.resumed else {})

    def __enter__(self) -> Self:
        stopping.hold()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # TRL's trainer cannot be built again with no step left, so there the last checkpoint stands.
        last = not self._on_policy and self.step >= self._steps
        if isinstance(error, stopping.Stopped) and self._saved_step < self.step and not (last or self.diverged):
            self._save_checkpoint()
        if isinstance(error, _Abandoned):
            context = self._context
            context.hardware.ranks.wait()  # the step's episodes are read from the journal until here
            if (journal := context.rollouts.journal) and context.hardware.ranks.is_main_process and self._on_policy:
                journal.forget_after(context.models.version - 1)  # or a mended sampler would not be asked
            context.hardware.ranks.wait()

    def _restore_progress(self, position: dict[str, Any]) -> None:
        self.step: int = position.get("step", 0)
        """How many steps are done. The caller counts them."""
        self._saved_step, self._served_step = self.step, position.get("served_step")
        self._early_stopping.load_state_dict(position.get("validation", ()))
        for name in self._parts.keys() & position.get("notes", {}).keys():
            self._parts[name].load_state_dict(position["notes"][name])

    def restore_models(self, models: Mapping[str, Trainable], update_weights: Callable[[int | None], None]) -> None:
        """Call it before the first step. `update_weights` gives the sampler the weights, as a version or the next."""
        self._models, self._update_weights = models, update_weights
        if resumed := self._context.checkpoints.resumed:
            self._load_models(resumed.folder)
            if self._on_policy:
                update_weights(resumed.weights_version)

    def should_continue(self, should_validate: bool, step_cost: Cost | None = None) -> bool:
        """Call it between steps. Given the cost of a step, it also stops early for patience or for the budget."""
        if self.diverged or self.step >= self._steps:
            return False
        if should_validate:
            self._validate()
        if step_cost and (reason := self._early_stopping.reason_to_stop(self.step, step_cost)):
            self._ending = reason
            return False
        if signal := max(self._context.hardware.ranks.gather(stopping.asked())):
            raise stopping.Stopped(signal)
        is_best = self._early_stopping.best_step == self.step
        if self._saved_step < self.step and (self._context.checkpoints.is_due() or is_best):
            self._save_checkpoint()
        return True

    def abandon(self, reason: str) -> None:
        """The weights are of no use. A self-steered run goes back by itself, and any other stops with an error."""
        self.diverged = True
        if not self._context.recipe.steer:
            raise _Abandoned(f"{self._context.name}: {reason}")
        self._ending = Decision("stop", f"stopped: {reason}", {"step": self.step})

    def load_best_checkpoint(self) -> bool:
        """Leaves the models at their best step. Returns False if they have diverged and there is none."""
        recorder, rates = self._context.recorder, self._early_stopping.rates
        if rates and not self.diverged:
            self._validate()
        if self._ending:
            recorder.decide(self._ending)
        if (best := self._early_stopping.best_step) is None:
            return not self.diverged
        text = f"step {best} of {self.step} is the best of {len(rates)}, at {rates[best]:.1%} of validation"
        recorder.decide(Decision("best", text, {f"step {step}": rate for step, rate in rates.items()}))
        if best != self.step or self.diverged:
            self._load_models(self._context.checkpoints.folder(best))
            if self._on_policy:
                self._update_weights(None)
        return True

    def _validate(self) -> None:
        if not self._validates or self.step in self._early_stopping.rates:
            return
        if not self._on_policy:  # a validation that was interrupted has given these weights their version
            self._update_weights(self._context.models.version if self._served_step == self.step else None)
            self._served_step = self.step
        self._early_stopping.validate(self.step)

    def _save_checkpoint(self) -> None:
        checkpoints, best = self._context.checkpoints, self._early_stopping.best_step
        position = {
            "step": self.step,
            "served_step": self._served_step,
            "notes": {name: part.state_dict() for name, part in self._parts.items()},
            "validation": self._early_stopping.state_dict(),
        }
        needs = [] if best is None else [checkpoints.folder(best)]
        checkpoints.save(self.step, position, needs, self._save_models)
        self._saved_step = self.step

    def _save_models(self, folder: Path) -> None:
        with self._training():
            for name, model in self._models.items():
                model.save_checkpoint(folder, name)

    def _load_models(self, folder: Path) -> None:
        with self._training():
            for name, model in self._models.items():
                model.load_checkpoint(folder, name)
