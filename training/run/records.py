"""The records of a run directory. The runner writes them, and resuming, the report and the export read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, FiniteFloat

from ...configs.redaction import Redacted
from ...envs.storage import Record

STAGE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}"
Numbers = Mapping[str, int | FiniteFloat | None]


class Rate(Record):
    """A pass rate from 0 to 1 on `n` tasks, with its 95% interval. An error counts as not passed."""

    pass_rate: float
    n: int
    ci95: tuple[float, float]
    errors: int = 0


class Gain(Record):
    """The change of the pass rate on the same tasks, and how many of them got better and worse."""

    gain: float
    ci95: tuple[float, float]
    gained: int
    lost: int
    p: float


class SplitRate(Rate):
    families: dict[str, Rate] = {}
    tags: dict[str, Rate] = {}


class ComparedRate(Rate):
    vs_base: Gain | None = None
    vs_previous: Gain | None = None


class SuiteRate(ComparedRate):
    repeats: int = 1


class Evaluation(ComparedRate):
    """The test split's figures, with its other episode metrics as extra keys. `splits` has every split's."""

    model_config = ConfigDict(extra="allow")
    episodes: int = 0
    tampered: int = 0
    splits: dict[str, SplitRate] = {}
    suites: dict[str, SuiteRate] = {}
    harnesses: dict[str, Rate] = {}
    limits: dict[str, int] = {}


@dataclass(frozen=True)
class Decision:
    """A row of decisions.jsonl."""

    kind: str
    text: Redacted
    numbers: Numbers = field(default_factory=dict)


@dataclass(frozen=True)
class Alarm:
    """A row of alarms.jsonl."""

    name: str
    text: Redacted
    cause: Redacted
    remedy: str
    numbers: Numbers
    step: int = 0


class StateRecord(Record):
    """What a stage leaves for the next. The paths are relative to the run directory."""

    actor: str | None = None
    critic: str | None = None
    pool: str | None = None
    taught_by: list[Redacted] = []
    weights_version: int = 0


class StageRecord(StateRecord):
    """A finished stage. One that was not `evaluated` left the model as it was, and repeats the last `eval`."""

    name: str = Field(pattern=f"^{STAGE_NAME}$")
    kind: str
    seconds: float
    episodes: int
    rolled_back: bool
    evaluated: bool
    eval: Evaluation


class Summary(Record):
    """summary.json. `ended` says why a run that chooses its stages has ended."""

    stages: list[StageRecord] = []
    ended: Decision | None = None


class Origin(StateRecord):
    """inherited/origin.json: what a branch began with, and the names of the stages before it."""

    names: list[str] = []


class RunRecord(Record):
    """run.json. `renewed_at` counts the stages that a run had ended with when it was last given a new budget."""

    id: str
    recipe: dict[str, Any] = {}
    precision: dict[str, str] = {}
    renewed_at: int = 0


class StageStart(Record):
    """stage.json: a stage's recipe keys, and the reason for it if the run chose it."""

    name: str
    config: dict[str, Any] | None = None
    why: Decision | None = None


class Passed(Record):
    """passed.json: by task, whether it passed or what share of its attempts did. `keys` are the tasks' versions."""

    passed: dict[str, bool | float]
    validation: dict[str, bool | float] = {}
    keys: dict[str, str] = {}
    suites: dict[str, list[str]] = {}


class ModelStamp(Record):
    """termrise.json in a trained model's folder. `settings` are the recipe keys that it is evaluated with."""

    role: str = "actor"
    settings: dict[str, Any] = {}
    taught_by: list[str] = []

    @classmethod
    def of(cls, model: str | Path) -> Self:
        """A model that termrise did not train has an empty one."""
        stamp = cls.read(path) if (path := Path(model, "termrise.json")).is_file() else cls()
        return stamp.model_copy(update={"settings": shared_settings(stamp.settings)})


def shared_settings(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a recipe that travel with a model. A model that is shared must not open the host, or install on it."""

    def without(section: Any, *names: str) -> Any:
        if isinstance(section, list):
            return [without(each, *names) for each in section]
        return (
            {key: value for key, value in section.items() if key not in names} if isinstance(section, dict) else section
        )

    kept = {name: keys[name] for name in ("sandbox", "rollout", "eval") if isinstance(keys.get(name), dict)}
    if sandbox := kept.get("sandbox"):
        kept["sandbox"] = {key: sandbox[key] for key in ("max_output_bytes", "command_timeout_s") if key in sandbox}
    if rollout := kept.get("rollout"):
        harness = without(rollout.get("harness"), "packages", "files")  # a ready harness's name brings them back
        kept["rollout"] = without(rollout, "sampler", "harbor_env", "harness") | (
            {"harness": harness} if harness else {}
        )
    return kept


class Checksums(Record):
    """checksums.json: by file name, the CRC-32 of a folder's files."""

    crc32: dict[str, int]


class FamiliesRecord(Record):
    """A row of families.jsonl, for one step of RPR. The counts are of unguided episodes, by family."""

    attempts: dict[str, int]
    passes: dict[str, int]
    help: dict[str, float]
    """The mean share of a solution that is forced, over the family's tasks that have been guided in this stage."""
