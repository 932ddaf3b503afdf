"""`task.toml`, in Harbor's current and older spellings."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticUseDefault

from ...configs.errors import UserError
from ...configs.messages import explain
from ...configs.section import Count, Names, NonNegative, Positive, Size
from ...configs.text import MAX_DEPTH, read_text
from ..storage import FORMAT_VERSION
from .task import Network

_MB = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}


def megabytes(value: Any) -> int:
    match = re.fullmatch(r"\s*(\d{1,12}(?:\.\d+)?)\s*(?:([kmgt])i?b?)?\s*", str(value).lower())
    if not match:
        raise ValueError(f'expected a size such as 2048 or "2G", got "{value}"')
    return max(1, round(float(match[1]) * _MB[match[2] or ""]))


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Megabytes = Annotated[int | None, BeforeValidator(megabytes)]
Variables = dict[str, Annotated[str, BeforeValidator(_text)]]
T = TypeVar("T", bound=BaseModel)


class Table(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Name(Table):
    name: str | None = None


class _Metadata(Table):
    family: str | None = None
    category: Any = None
    lineage: str | None = None
    generation: Count = 0
    parent: str | None = None
    direction: str | None = None
    steps: tuple[tuple[str, str], ...] = ()
    seed: int | None = None
    tags: Any = None
    hints: Names = ()
    termrise_format: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)

    @field_validator("family", "lineage", "generation", "parent", "direction", "steps", "seed", "hints", mode="wrap")
    @classmethod
    def _ours_only(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        """The table is free-form, so a task may use these names for something else."""
        try:
            return read(value)
        except ValidationError:
            raise PydanticUseDefault from None


class HealthcheckTable(Table):
    command: str
    interval_sec: NonNegative = 5.0
    timeout_sec: Positive = 30.0
    start_period_sec: NonNegative = 0.0
    start_interval_sec: NonNegative = 5.0
    retries: Size = 3


class NetworkTable(Table):
    network_mode: Network | None = None
    allowed_hosts: Names = ()

    @field_validator("network_mode", mode="before")
    @classmethod
    def _any_spelling(cls, value: Any) -> Any:
        word = str(value).lower().replace("_", "-")
        return "no-network" if word == "none" else word


class EnvironmentTable(NetworkTable):
    docker_image: str | None = None
    build_timeout_sec: Positive = 600.0
    workdir: str | None = None
    env: Variables = {}
    cpus: Positive | None = None
    memory_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("memory_mb", "memory"))
    storage_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("storage_mb", "storage"))
    allow_internet: bool = True
    os: str = "linux"
    gpus: Count = 0
    gpu_types: Names = ()
    tpu: Any = None
    mcp_servers: list[Any] = []
    healthcheck: HealthcheckTable | None = None
    skills_dir: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _sizes_agree(cls, table: Any) -> Any:
        for old in ("memory", "storage") if isinstance(table, dict) else ():
            if len({megabytes(table[key]) for key in (old, f"{old}_mb") if key in table and f"{old}_mb" in table}) > 1:
                raise ValueError(f"{old} and {old}_mb differ; keep one of them")
        return table


class AgentTable(NetworkTable):
    timeout_sec: Positive | None = None
    user: str | None = None


class _Collect(Table):
    command: str
    service: str = "main"
    timeout_sec: Positive = 60.0
    user: str | None = None


class VerifierTable(AgentTable):
    env: Variables = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    collect: list[_Collect] = []


class _Solution(Table):
    env: Variables = {}


class _Artifact(Table):
    source: str
    exclude: Names = ()
    service: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_path_will_do(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value


class StepTable(Table):
    name: str = Field(pattern=r"^[^/.\x00][^/\x00]{0,200}$")
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    healthcheck: HealthcheckTable | None = None
    artifacts: list[_Artifact] = []
    min_reward: dict[str, float] = {}

    @field_validator("min_reward", mode="before")
    @classmethod
    def _a_number_will_do(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"reward": value}


class Manifest(Table):
    task: _Name = _Name()
    metadata: _Metadata = _Metadata()
    environment: EnvironmentTable = EnvironmentTable()
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    solution: _Solution = _Solution()
    artifacts: list[_Artifact] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    steps: list[StepTable] = []


def read_manifest(path: Path) -> Manifest:
    text = read_text(path)
    try:
        # The parser's time grows with the square of a dotted key's length.
        if re.search(rf"^[ \t\[]*(?:[\w\"'-]+ ?\. ?){{{MAX_DEPTH}}}", text, re.MULTILINE):
            raise RecursionError
        tables = tomllib.loads(text)
        _check_depth(tables, 0)
    except RecursionError as error:
        raise UserError(f"{path}: nested too deeply; the limit is {MAX_DEPTH} levels") from error
    except ValueError as error:
        raise UserError(f"{path}: not valid TOML: {error}") from error
    return validate(Manifest, tables, path)


def validate(table: type[T], values: Any, path: Path) -> T:
    try:
        return table.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(explain(problem, problem["loc"]) for problem in error.errors()[:10])
        raise UserError(f"{path}: {problems}") from error


def _check_depth(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(item, depth + 1)
