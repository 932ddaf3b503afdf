"""`task.toml`, in Harbor's current and older spellings."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import PydanticUseDefault

from ...configs.errors import UserError
from ...configs.messages import explain
from ...configs.section import Count, Names, Positive
from ..storage import FORMAT_VERSION

_MB = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}


def _megabytes(value: Any) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?b?)?\s*", str(value).lower())
    if not match:
        raise ValueError(f'expected a size such as 2048 or "2G", got "{value}"')
    return max(1, round(float(match[1]) * _MB[match[2] or ""]))


Megabytes = Annotated[int | None, BeforeValidator(_megabytes)]


class _Table(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Name(_Table):
    name: str | None = None


class _Metadata(_Table):
    family: str | None = None
    category: Any = None
    lineage: str | None = None
    generation: Count = 0
    tags: Any = None
    hints: Names = ()
    termrise_format: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)

    @field_validator("family", "lineage", "generation", "hints", mode="wrap")
    @classmethod
    def _ours_only(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        """The table is free-form, so a task may use these names for something else."""
        try:
            return read(value)
        except ValidationError:
            raise PydanticUseDefault from None


class _Environment(_Table):
    docker_image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    memory_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("memory_mb", "memory"))
    storage_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("storage_mb", "storage"))
    os: str = "linux"
    gpus: int = 0
    mcp_servers: list[Any] = []
    healthcheck: Any = None
    skills_dir: str | None = None


class _Agent(_Table):
    timeout_sec: Positive | None = None
    user: str = "root"


class _Verifier(_Table):
    timeout_sec: Positive = 600.0
    user: str = "root"
    env: dict[str, str] = {}
    environment_mode: str = "shared"
    environment: Any = None


class _Solution(_Table):
    env: dict[str, str] = {}


class Manifest(_Table):
    task: _Name = _Name()
    metadata: _Metadata = _Metadata()
    environment: _Environment = _Environment()
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Solution = _Solution()
    steps: list[Any] = []

    def needs(self) -> list[str]:
        environment, verifier = self.environment, self.verifier
        asked = {
            "several steps ([[steps]])": self.steps,
            f"the operating system {environment.os}": environment.os != "linux",
            "GPUs": environment.gpus,
            "MCP servers": environment.mcp_servers,
            "a health check": environment.healthcheck,
            "a skills folder": environment.skills_dir,
            "a separate verifier environment": verifier.environment_mode == "separate" or verifier.environment,
            "a user other than root": {self.agent.user, verifier.user} - {"root", "0"},
        }
        return [what for what, wanted in asked.items() if wanted]


def read_text(path: Path) -> str:
    """A task's text file, with or without a byte-order mark, and with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error


def read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not valid TOML: {error}") from error
    except ValidationError as error:
        problems = "; ".join(explain(problem, problem["loc"]) for problem in error.errors())
        raise UserError(f"{path}: {problems}") from error
