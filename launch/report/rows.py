"""The parts of a run's largest files that the report reads."""

from dataclasses import dataclass

from pydantic import ConfigDict, FiniteFloat

from ...envs.pool.scheduler import Entry
from ...envs.storage import Record
from ...envs.trajectory import Outcome, Trajectory


class MetricsRow(Record):
    """Its other keys are the numbers."""

    model_config = ConfigDict(extra="allow")
    stage: str
    phase: str


class BriefVerdict(Record):
    outcome: Outcome
    tampered: bool = False


class EpisodeHeading(Record):
    """As much of an episode as choosing a sample needs."""

    task: str
    split: str | None = None
    verdict: BriefVerdict


@dataclass(frozen=True)
class EpisodeRow(Trajectory):
    split: str | None = None
    step: int | None = None
    reward: FiniteFloat | None = None
    values: list[FiniteFloat | None] | None = None


class PoolRows(Record):
    tasks: list[Entry]
    outcomes: dict[str, dict[str, int]]
