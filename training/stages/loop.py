"""A training loop's way through a stage: where it resumes, when it saves, and which of its steps it ends on."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol, Self

from ...configs.errors import MachineError
from .. import stopping
from ..rollout.episode import episode_metrics
from ..stage import StageContext
from ..steering.decisions import Cost, Decision
from ..steering.schedule import evaluation_s, spent


class Trained(Protocol):
    """A model with its optimiser."""

    def write(self, folder: Path, name: str) -> None: ...

    def read(self, folder: Path, name: str) -> None: ...


class TrainLoop:
    """From its `with` block on, a signal waits until all is saved. `room` is held while the models are used."""

    def __init__(
        self, context: StageContext, steps: int, room: Callable[[], AbstractContextManager[None]] = nullcontext
    ):
        self._context, self._steps, self._room, self._steer = context, steps, room, context.recipe.steer
        self._trained: Mapping[str, Trained] = {}
        self._publish: Callable[[], None] = lambda: None
        self.resumed = context.checkpoints.resumed
        position = self.resumed.position if self.resumed else {}
        self.step: int = position.get("step", 0)
        """How many are done. The loop counts them."""
        self.notes: dict[str, Any] = position.get("notes", {})
        """The loop's own, which come back on a resume."""
        self._rates: dict[int, float] = dict(position.get("validation", ()))
        self._saved = self.step
        self._ending: Decision | None = None
        self._lags = self.ruined = False

    def __enter__(self) -> Self:
        stopping.hold()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A loop that lags cannot be built again with no step left, so there the last checkpoint stands.
        last = self._lags and self.step >= self._steps
        if isinstance(error, stopping.Stopped) and self._saved < self.step and not (last or self.ruined):
            self._save()

    def begin(self, trained: Mapping[str, Trained], publish: Callable[[], None], lags: bool) -> None:
        """Takes the models back to where they were. `publish` updates the sampler, which `lags` if no step does."""
        self._trained, self._publish, self._lags = trained, publish, lags
        if self.resumed:
            self._read(self.resumed.folder)

    def goes_on(self, ripe: bool, step_cost: Cost | None = None) -> bool:
        """Between steps. `ripe` weights are a candidate for the best. With a `step_cost` the loop may end early."""
        context = self._context
        if self.ruined or self.step >= self._steps:
            return False
        if self._validates and ripe and self.step not in self._rates:
            self._validate()
        if step_cost and (reason := self._reason_to_stop(step_cost)):
            self._ending = reason
            return False
        if number := max(context.hardware.ranks.gather(stopping.asked())):
            raise stopping.Stopped(number)
        if self._saved < self.step and (context.checkpoints.is_due() or self._best() == self.step):
            self._save()
        return True

    def abandon(self, reason: str) -> None:
        """The weights are of no use. Only a self-steered run can go back by itself."""
        if not self._steer:
            rollouts = self._context.rollouts
            if (journal := rollouts.journal) and self._context.hardware.ranks.is_main_process and not self._lags:
                journal.forget_after(rollouts.policy.sampler.version - 1)  # or a mended sampler would not be asked
            self._context.hardware.ranks.wait()
            raise MachineError(f"{self._context.name}: {reason}")
        self.ruined = True
        self._ending = Decision("stop", f"stopped: {reason}", {"step": self.step})

    def settle(self) -> bool:
        """Leaves the models at their best step. False if they are ruined and there is none."""
        if self._validates and self._rates and not self.ruined and self.step not in self._rates:
            self._validate()
        if self._ending:
            self._context.decide(self._ending)
        if (best := self._best()) is None:
            return not self.ruined
        text = f"step {best} of {self.step} is the best of {len(self._rates)}, at {self._rates[best]:.1%} of validation"
        self._context.decide(Decision("best", text, {f"step {step}": rate for step, rate in self._rates.items()}))
        if best != self.step or self.ruined:
            self._read(self._context.checkpoints.folder(best))
            if not self._lags:
                self._publish()
        return True

    @property
    def _validates(self) -> bool:
        """A loop that lags never wakes a sampler that sleeps on the trainer's GPUs."""
        recipe = self._context.recipe
        return bool(self._steer) and not (self._lags and recipe.rollout.sampler == "vllm" and recipe.vllm.share_gpus)

    def _best(self) -> int | None:
        """Of equals, the latest."""
        return max(self._rates, key=lambda step: (self._rates[step], step), default=None)

    def _validate(self) -> None:
        context = self._context
        if self._lags:
            self._publish()
        with context.tracker.timed("validation"):
            attempts = context.evaluate(["validation"], f"step {self.step}")
        self._rates[self.step] = fmean(attempt.passed for attempt in attempts)
        context.tracker.log(context.name, "validation", episode_metrics([attempt.episode for attempt in attempts]))

    def _reason_to_stop(self, step_cost: Cost) -> Decision | None:
        context, steer = self._context, self._steer
        if not steer:
            return None
        rates = [context.validated_at, *self._rates.values()]
        if (stale := len(rates) - 1 - rates.index(max(rates))) >= steer.patience:
            text = f"stopped at step {self.step}: {stale} validations in a row have not bettered {max(rates):.1%}"
            return Decision("stop", text, {"step": self.step, "stale_validations": stale, "best": max(rates)})
        tracker = context.tracker
        rest = Cost(step_cost.seconds + evaluation_s(tracker), step_cost.episodes)
        used, rest = context.hardware.ranks.on_main_process(lambda: (spent(tracker), rest))
        if not rest.fits(steer, used):
            numbers = {"step": self.step, "minutes": used.seconds / 60, "episodes": used.episodes}
            return Decision("stop", f"stopped at step {self.step}: the budget has no room for another", numbers)
        return None

    def _save(self) -> None:
        def write(folder: Path) -> None:
            for name, model in self._trained.items():
                model.write(folder, name)

        best, context = self._best(), self._context
        needs = [] if best is None else [context.checkpoints.folder(best)]
        position = {"step": self.step, "notes": self.notes, "validation": list(self._rates.items())}
        with self._room():
            context.checkpoint(self.step, position, needs, write)
        self._saved = self.step

    def _read(self, folder: Path) -> None:
        with self._room():
            for name, model in self._trained.items():
                model.read(folder, name)
