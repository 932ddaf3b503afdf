"""The Stage interface: `run(state) -> state`, and what a stage is given to work with."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from transformers import PreTrainedModel

from ..configs.schema import Recipe
from ..envs.dedup.fingerprints import chat_fingerprint
from ..envs.dedup.overlap import Overlap
from ..envs.logs.rows import Tally
from ..envs.pool.pool import Pool
from ..envs.seeds import derive_seed
from ..envs.tasks.task import Split, Task
from .data.gating import Gating
from .data.splits import refuse_edits_since_reading
from .evaluation.evaluate import Suites, TrialResult, evaluate
from .models.actor import load_actor, write_actor
from .models.architecture import has_plain_attention
from .models.hardware import Hardware
from .models.packing import Packer
from .models.weights import Weights
from .rollout.episode import Episode
from .rollout.loop import TEACHER, Job
from .rollout.policy import TokenPolicy
from .rollout.scaffolds import Scaffold
from .rollout.stream import RolloutFuture, Rollouts
from .run import teachers
from .run.checkpoints import CheckpointManager, shared_draft
from .run.checksums import write_checksums
from .run.metrics import MetricsLogger
from .run.run_dir import State, append_records, shared_settings
from .run.trained_on import TrainedOn, carried_by
from .steering.decisions import Decision

__all__ = ["Stage", "StageContext", "State"]
_log = logging.getLogger(__name__)


class Stage(Protocol):
    def run(self, state: State) -> State:
        """Finds the sampler holding `state.actor`, and leaves it holding the actor that is returned.

        A stage that ruins the actor, and has no better checkpoint, returns `state` as it came.
        """


@dataclass(frozen=True)
class StageContext:
    name: str
    folder: Path
    recipe: Recipe
    hardware: Hardware
    pool: Pool
    rollouts: Rollouts[TokenPolicy]
    tracker: MetricsLogger
    splits: Mapping[Split, Sequence[Task]] = field(default_factory=dict)
    """Those that are held out."""
    taught_by: Sequence[str] = ()
    """What the actor has learned from besides its own episodes and this stage's endpoint."""
    earlier: Sequence[Path] = ()
    """The folders of the stages before this one that were kept."""
    validated_at: float = 0.0
    """The pass rate on validation of the actor that the stage starts from."""
    actor: str | None = None
    """The one that it starts from, if that is not the recipe's model."""
    suites: Suites = field(default_factory=dict)
    gating: Gating | None = None

    @property
    def all_teachers(self) -> list[str]:
        """What the actor has learned from besides its own episodes, so far."""
        return list(dict.fromkeys([*self.taught_by, *teachers.noted_teachers(self.folder)]))

    def note_teacher(self, role: str) -> None:
        """Before the endpoint is asked in this role."""
        assert self.recipe.endpoint
        teachers.note_teacher(self.folder, f"{role}{self.recipe.endpoint.model}", self.hardware.ranks.rank)

    @property
    def held_out(self) -> list[Task]:
        return [task for group in self.splits.values() for task in group]

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap(self.held_out, self.recipe.tasks.overlap_words, self.pool.given)

    @cached_property
    def _trained_on(self) -> TrainedOn:
        """Only the main process's."""
        return TrainedOn(self.folder)

    @cached_property
    def checkpoints(self) -> CheckpointManager:
        return CheckpointManager(self.folder, self.recipe.checkpoints, self.hardware.ranks)

    def seed(self, *parts: object) -> int:
        return derive_seed(self.recipe.run.seed, self.name, *parts)

    def roll_out(self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None) -> list[Episode]:
        self.keep_episodes(episodes := self.collect(jobs, self.rollouts.submit(jobs, on_done)))
        return episodes

    def evaluate(self, splits: Iterable[Split], label: str = "") -> list[TrialResult]:
        """`label` names the weights, unless they are the stage's last."""
        tasks, name = {split: self.splits[split] for split in splits}, f"{self.name} {label}".strip()
        self.hardware.ranks.on_main_process(lambda: refuse_edits_since_reading(self.held_out, self.recipe.run.dir))
        attempts = evaluate(tasks, self.suites, self.recipe, self.rollouts, self.tracker.progress, name)
        self._prove(attempt.episode for attempt in attempts)
        return attempts

    def collect(self, jobs: Sequence[Job], pending: RolloutFuture[Episode]) -> list[Episode]:
        """Waits for training tasks, and records their outcomes in the pool."""
        with self.tracker.timed("rollout"):
            episodes = pending.result()
        for job, episode in zip(jobs, episodes, strict=True):
            helped = bool(job.examples) or episode.trajectory.scaffold != Scaffold.name
            self.pool.record(job.task, episode.trajectory.verdict.outcome, helped)
            if episode.trajectory.stop == "wrapper" and self.pool.unwrap(job.task.name):
                _log.warning("%s goes on without its wrappers: %s", job.task.name, episode.trajectory.verdict.reason)
        self._prove(episodes)
        return episodes

    def _prove(self, episodes: Iterable[Episode]) -> None:
        if self.gating:
            self.gating.prove((e.trajectory.task for e in episodes if e.trajectory.verdict.success), self.name)

    def keep_episodes(self, episodes: Sequence[Episode], notes: Mapping[Episode, dict[str, Any]] | None = None) -> None:
        step, notes = self.tracker.step, notes or {}
        if self.hardware.ranks.is_main_process:
            self._trained_on.add_tasks(map(self.pool.task, dict.fromkeys(e.trajectory.task for e in episodes)))
        self.keep("episodes", ({"step": step, **notes.get(episode, {}), **episode.record()} for episode in episodes))
        self.keep_trajectories("episodes", episodes)

    def keep_chat(self, messages: Sequence[str]) -> None:
        """Notes that a dataset's row is trained on. `messages` are as for `overlap.asked_in`."""
        if self.hardware.ranks.is_main_process:
            self._trained_on.add_chats([chat_fingerprint(messages)])

    def decide(self, decision: Decision) -> None:
        self.keep("decisions", [asdict(decision)])
        _log.log(logging.WARNING if decision.kind == "rollback" else logging.INFO, "%s: %s", self.name, decision.text)

    def keep_trajectories(self, name: str, episodes: Sequence[Episode]) -> None:
        """As ATIF, a document a line."""
        if self.hardware.ranks.is_main_process:
            # A resumed stage does not know which of its teachers played an episode that it has kept.
            noted, role = teachers.noted_teachers(self.folder), teachers.TEACHER
            teacher = " or ".join(text.removeprefix(role) for text in noted if text.startswith(role))
            with (self.folder / f"{name}.atif.jsonl").open("a", encoding="utf-8") as file:
                for episode in episodes:
                    model = teacher if episode.trajectory.scaffold.startswith(TEACHER) else self.recipe.model.name
                    file.write(json.dumps(episode.atif(model)) + "\n")

    def keep(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        if self.hardware.ranks.is_main_process:
            append_records(self.folder / f"{name}.jsonl", records)

    def report_rows(self, tally: Tally, phase: str) -> None:
        self.tracker.log(self.name, phase, dict(tally.counts))
        rows, skipped = tally.counts["rows"], len(tally.skipped)
        _log.info("%s: %d of %d rows can be used", self.name, rows - skipped, rows)
        if skipped:
            self.keep("skipped", tally.skipped)
            _log.warning(
                "%s: %d are skipped; %s/skipped.jsonl has them all%s", self.name, skipped, self.folder, tally.first()
            )

    def load_actor(self, state: State) -> PreTrainedModel:
        return load_actor(state.actor, self.hardware, self.recipe.model, self.seed("adapter"))

    def publish(self, actor: PreTrainedModel) -> None:
        """Gives the sampler the actor's present weights."""
        with self.tracker.timed("sync"):
            self.rollouts.policy.sampler.load(Weights(actor, self.hardware.ranks))

    def serve(self, state: State) -> None:
        """Gives the sampler a stored actor."""
        with self.rollouts.policy.sampler.asleep():
            self.publish(self.load_actor(state))

    def save_actor(self, model: PreTrainedModel) -> str:
        record = {"settings": shared_settings(self.recipe), "taught_by": self.all_teachers}
        weights, tokenizer = Weights(model, self.hardware.ranks), self.rollouts.policy.template.tokenizer

        def write(folder: Path) -> None:
            write_actor(weights, tokenizer, folder, record)
            if self.hardware.ranks.is_main_process:
                carried = carried_by(self.actor or self.recipe.model.name, self.recipe.model)
                (carried | self._trained_on.fingerprints).write(folder)

        return str(self.save("actor", write))

    def save(self, name: str, write: Callable[[Path], None]) -> Path:
        """All ranks call `write`, of which the main process's fills a folder. It appears whole or not at all."""
        with shared_draft(path := self.folder / name, self.hardware.ranks) as draft:
            write(draft)
            write_checksums(draft, "*.safetensors", self.hardware.ranks)
        return path

    def checkpoint(
        self,
        step: int | str,
        position: dict[str, Any],
        needs: Iterable[Path],
        write: Callable[[Path], None] = lambda _: None,
    ) -> None:
        """With the pool, and how far the record has come. All ranks call `write` to add the weights."""

        def fill(folder: Path) -> None:
            write(folder)
            self.hardware.ranks.on_main_process(lambda: self.pool.save(folder / "pool.json", self.folder.parent.parent))

        version, others = self.rollouts.policy.sampler.version, [str(path.relative_to(self.folder)) for path in needs]
        about = {"next_row": self.tracker.step, "weights_version": version, "position": position, "needs": others}
        with self.tracker.timed("checkpoint"):
            self.checkpoints.save(step, about, fill)

    def packer(self, model: PreTrainedModel) -> Packer:
        budget = self.recipe.model.micro_batch_tokens if has_plain_attention(model) else 0
        return Packer(budget, self.hardware.device, self.hardware.ranks)
