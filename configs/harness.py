"""The schema of a harness: an agent program that plays an episode in place of termrise's own loop."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, WrapSerializer, model_validator

from .errors import suggest
from .section import Names, Section

OWN_NAME = "termrise"


@cache
def _ready() -> dict[str, dict[str, Any]]:
    return {OWN_NAME: {}} | yaml.safe_load(Path(__file__).with_name("harnesses.yaml").read_text())


class HarnessConfig(Section):
    name: str = Field(default="harness", pattern=r"^[A-Za-z0-9][\w.-]*$")
    """The harness's name in results. `mini-swe-agent`, `mini-swe-agent-text` and `codex` bring ready values for the
    other keys, and `termrise` stands for termrise's own loop."""
    command: str = ""
    """The shell command that runs the agent inside the sandbox, starting in the task's working directory."""
    packages: Names = ()
    """Python packages for pip to install. Their programs appear in `$TERMRISE_HARNESS/bin`."""
    files: Names = ()
    """Files or folders of this machine. Each appears under its own name in `$TERMRISE_HARNESS`."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str] = Field(default_factory=dict)
    """Further environment variables for the command."""
    finish: str = "finish"
    """The command or word by which a scaffold tells the model to end its work."""

    @property
    def is_own_loop(self) -> bool:
        return self.name == OWN_NAME

    @property
    def needs_installing(self) -> bool:
        return bool(self.packages or self.files)

    @model_validator(mode="before")
    @classmethod
    def _with_ready_values(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("env", {}), dict):
            return given
        ready = _ready().get(name := str(given.get("name")).lower())
        if ready is None:
            return given
        return ready | given | {"name": name, "env": ready.get("env", {}) | given.get("env", {})}

    @model_validator(mode="after")
    def _has_a_command(self) -> Self:
        if self.is_own_loop and (self.command or self.needs_installing):
            raise ValueError(f"{OWN_NAME} is termrise's own loop: give your harness another name")
        if not self.is_own_loop and not self.command.strip():
            raise ValueError(f"give a command, or the name of a ready harness; {suggest(self.name, _ready())}")
        return self


def _several(given: Any) -> Any:
    return () if given is None else given if isinstance(given, list | tuple) else [given]


def _distinct(harnesses: tuple[HarnessConfig, ...]) -> tuple[HarnessConfig, ...]:
    if len({harness.name for harness in harnesses}) < len(harnesses):
        raise ValueError("two harnesses have the same name: give each a name of its own")
    return harnesses


def _as_written(harnesses: Any, dump: Any) -> Any:
    """One is stored without a list around it, so that `rollout.harness.command=...` can change it."""
    return dump(harnesses) if len(harnesses) > 1 else dump(harnesses)[0] if harnesses else None


Harnesses = Annotated[
    tuple[HarnessConfig, ...], BeforeValidator(_several), AfterValidator(_distinct), WrapSerializer(_as_written)
]


OWN_LOOP = HarnessConfig(name=OWN_NAME)
