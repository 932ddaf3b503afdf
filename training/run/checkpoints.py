"""The checkpoints of a stage that is under way. Each appears whole or not at all."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.steering import CheckpointsConfig
from ...envs.pool.pool import Pool
from ...envs.storage import atomically, read_record, write_record
from ..ranks import Ranks
from ..rollout.sampler import Sampler
from .checksums import find_damage, write_checksums
from .recorder import Recorder

_log = logging.getLogger(__name__)
# The other files of rows are only the record, and a user may have removed one to make room.
_DATA = ("sft.jsonl", "trained_on.jsonl")
TRAINED = "trained"
"""The name of a stage's last checkpoint, after which only its evaluation is left. The others are named by step."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    next_row: int
    """The number of rows that metrics.jsonl had."""
    weights_version: int
    lengths: dict[str, int]
    """The size in bytes of each of the stage's JSON Lines files, to which a resume cuts it back."""
    position: dict[str, Any]
    """What the stage needs in order to go on."""
    needs: list[str]
    """Other folders of the stage that it needs too, such as its best checkpoint."""


class CheckpointManager:
    """Every checkpoint has the pool, the version of the sampler's weights, and how far the record has come."""

    def __init__(self, config: CheckpointsConfig, recorder: Recorder, pool: Pool, sampler: Sampler, ranks: Ranks):
        self._config, self._recorder, self._pool, self._sampler, self._ranks = config, recorder, pool, sampler, ranks
        self._stage, self._saved_at = recorder.folder, time.monotonic()
        self.resumed: Checkpoint | None = None
        self._claimed = False

    def claim(self) -> None:
        """A second training loop would take the first one's checkpoints and examples for its own."""
        if self._claimed:
            raise UserError(f"{self._recorder.name}: fine_tune was called twice; list the stage once for each round")
        self._claimed = True

    def folder(self, step: int | str) -> Path:
        return self._stage / "checkpoints" / (f"step-{step:08}" if isinstance(step, int) else step)

    def is_due(self) -> bool:
        return self._ranks.on_main_process(lambda: time.monotonic() - self._saved_at >= self._config.every_s)

    def restore(self) -> None:
        """Goes back to the newest whole checkpoint, or else to the stage's start.

        This restores the pool, the metrics, the stage's JSON Lines files and the version of the sampler's weights.
        `TrainLoop` restores the rest from `resumed`: the step, the stage's own state, the weights and the optimisers.
        """
        for folder in reversed(self._ranks.on_main_process(self._all)):
            if not (problem := self._problem(folder)):
                self.resumed, metrics = _read(folder), self._recorder.metrics
                _log.info("%s goes on from its checkpoint %s", self._recorder.name, folder.name)
                metrics.step = min(self.resumed.next_row, metrics.stored)
                self._sampler.version = self.resumed.weights_version
                self._pool.restore(folder / "pool.json", self._stage.parents[1])
                break
            _log.warning("%s is damaged, so the run goes back to what was saved before it: %s", folder, problem)
            self._ranks.on_main_process(partial(discard, folder))
        self._ranks.on_main_process(lambda: self._cut(self.resumed.lengths if self.resumed else {}))

    def save(
        self,
        step: int | str,
        position: dict[str, Any],
        needs: Iterable[Path],
        write: Callable[[Path], None] = lambda _: None,
    ) -> None:
        """All ranks call `write` to add the weights."""
        others = [str(path.relative_to(self._stage)) for path in needs]
        about = {"next_row": self._recorder.metrics.step, "weights_version": self._sampler.version, "needs": others}
        with self._recorder.timed("checkpoint"):
            with shared_draft(self.folder(step), self._ranks) as draft:
                write(draft)
                if self._ranks.is_main_process:
                    self._pool.save(draft / "pool.json", self._stage.parents[1])
                    write_record(draft / "checkpoint.json", {**about, "position": position, "lengths": self._lengths()})
                self._ranks.wait()
                write_checksums(draft, "*", self._ranks)
            self._ranks.on_main_process(self._prune)
        self._saved_at = time.monotonic()

    def _all(self) -> list[Path]:
        """The oldest first."""
        return sorted((self._stage / "checkpoints").glob("[!.]*"))

    def _prune(self) -> None:
        kept = self._all()[-self._config.keep :]
        needed = {self._stage / name for folder in kept for name in _read(folder).needs}
        for folder in set(self._all()) - {*kept, *needed}:
            discard(folder)

    def _problem(self, folder: Path) -> str:
        if problem := find_damage(folder, self._ranks):
            return problem
        checkpoint, lengths = _read(folder), self._ranks.on_main_process(self._lengths)
        if short := [name for name in _DATA if lengths.get(name, 0) < checkpoint.lengths.get(name, 0)]:
            return f"{short[0]} has lost rows"
        others = (self._stage / name for name in checkpoint.needs if self._stage / name != folder)
        return next(filter(None, (find_damage(other, self._ranks) for other in others)), "")

    def _lengths(self) -> dict[str, int]:
        for path in (*self._stage.glob("*.jsonl"), *self._stage.parent.parent.glob("metrics.jsonl")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        return {path.name: path.stat().st_size for path in self._stage.glob("*.jsonl")}

    def _cut(self, lengths: dict[str, int]) -> None:
        for path in self._stage.glob("*.jsonl"):
            os.truncate(path, min(lengths[path.name], path.stat().st_size)) if path.name in lengths else path.unlink()
        for draft in (*self._stage.glob(".*.partial"), *self._stage.glob("checkpoints/.*")):
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def shared_draft(path: Path, ranks: Ranks) -> Iterator[Path]:
    """A folder that all ranks may write in, which becomes `path` if the block ends well."""
    with atomically(path) if ranks.is_main_process else nullcontext(path) as own:
        ranks.on_main_process(own.mkdir)
        yield ranks.on_main_process(lambda: own)
        ranks.wait()
    ranks.wait()


def discard(folder: Path) -> None:
    """Hidden first, so that a kill leaves nothing that looks like a damaged checkpoint."""
    shutil.rmtree(hidden := folder.with_name(f".{folder.name}.partial"), ignore_errors=True)
    shutil.rmtree(folder.rename(hidden))


def _read(folder: Path) -> Checkpoint:
    return Checkpoint(folder, **read_record(folder / "checkpoint.json"))
