"""A task, as read from its directory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ...configs.harness import HarnessConfig
from ...configs.text import read_text
from ..digests import digest, digest_tree

Network = Literal["public", "no-network", "allowlist"]
Split = Literal["train", "validation", "test", "unseen_phrasing", "unseen_family"]


@dataclass(frozen=True)
class Copy:
    """A file, or a folder's contents, and the path that it gets in the sandbox. A relative one is in the workdir."""

    source: Path
    destination: str
    mode: int | None = None
    only: tuple[Path, ...] | None = None
    """Of a folder's contents, only these. With none, it makes an empty folder."""

    @property
    def members(self) -> list[Path]:
        """The source, and all inside it that is copied."""
        return [self.source, *(sorted(self.source.rglob("*")) if self.only is None else self.only)]


@dataclass(frozen=True)
class Need:
    """Something that not every sandbox can give, and the sandboxes that can."""

    what: str
    sandboxes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """An environment that needs no build: files and variables, on an image or on the host's programs."""

    image: str
    workdir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    copies: tuple[Copy, ...] = ()
    exact: bool = True
    """Whether a build is sure to give the same, so that Docker needs none. Otherwise it is for the host's programs."""


@dataclass(frozen=True, eq=False)
class Dockerfile:
    """Its files may change, so each reading of them is another value."""

    path: Path
    context: Path
    arguments: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    @cached_property
    def key(self) -> str:
        return digest(digest_tree(self.context), digest_tree(self.path), sorted(self.arguments.items()), self.target)


@dataclass(frozen=True)
class Environment:
    image: str | None = None
    """A published image, which wins over the Dockerfile."""
    dockerfile: Dockerfile | None = None
    layout: Layout | None = None
    why_built: str = ""
    """What in the Dockerfile rules out a layout."""
    compose: Path | None = None
    workdir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] = ()
    offline: bool = False
    """Whether a compose file takes the network away."""
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    build_timeout_s: float = 600.0
    needs: tuple[Need, ...] = ()


@dataclass(frozen=True)
class Healthcheck:
    command: str
    interval_s: float
    timeout_s: float
    start_period_s: float
    start_interval_s: float
    retries: int


@dataclass(frozen=True)
class Phase:
    """The terms on which the agent, or the verifier, runs."""

    timeout_s: float | None = None
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    network: Network = "public"
    allowed_hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Script:
    """Files to upload, and the command that runs them."""

    copies: tuple[Copy, ...]
    command: str
    env: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[Path]:
        return [path for copy in self.copies for path in copy.members if path.is_file()]

    @cached_property
    def shell_text(self) -> str:
        """All of its shell scripts."""
        texts = (path.read_bytes().decode("utf-8-sig", "replace") for path in self.files if path.suffix == ".sh")
        return "\n".join(texts).replace("\r\n", "\n")


@dataclass(frozen=True)
class Artifact:
    path: str
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Separate:
    """A verifier with an environment of its own, which gets only the artifacts."""

    environment: Environment
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True)
class Step:
    """One instruction and its tests. Most tasks have one step."""

    instruction: str
    tests: Script
    solution: Script | None
    agent: Phase
    verifier: Phase
    name: str = ""
    report: Literal["reward", "pytest"] = "reward"
    """Whether the verdict is in a reward file, or in pytest's summary as in Terminal-Bench 1."""
    setup: Script | None = None
    healthchecks: tuple[Healthcheck, ...] = ()
    collect: tuple[tuple[str, Phase], ...] = ()
    """Commands that run in the agent's sandbox before it is graded."""
    min_reward: Mapping[str, float] = field(default_factory=dict)
    separate: Separate | None = None
    ending: str = ""
    """The white space after the instruction in its file, which Harbor's prompts keep."""


@dataclass(frozen=True)
class Composition:
    """What a built-in task was generated from."""

    steps: tuple[tuple[str, str], ...]
    seed: int


@dataclass(frozen=True)
class Wrapping:
    """One wrapper of a stack, as data."""

    name: str
    strength: float = 0.5
    options: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""
    """Why the stack's file cannot be read. The task itself still can."""

    def __str__(self) -> str:
        return (
            self.name if self.name in ("setup", "code", "chain") or self.problem else f"{self.name} {self.strength:.2g}"
        )


@dataclass(frozen=True)
class Task:
    name: str
    path: Path
    family: str
    environment: Environment
    steps: tuple[Step, ...]
    own_lineage: str | None = None
    """The lineage that the task's file names, if it does."""
    generation: int = 0
    parent: str | None = None
    direction: str | None = None
    """How it was evolved from its parent."""
    composition: Composition | None = None
    tags: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    strategy: Literal["mean", "final"] = "mean"
    """How the steps' rewards make the task's."""
    copy_number: int = 1
    """Counts the tasks of a pool that came with this same name."""
    wrappers: tuple[Wrapping, ...] = ()
    """The innermost first."""
    witness: tuple[str, ...] = ()
    """Commands that solve it under its wrappers, where the reference solution does not."""
    bundle: HarnessConfig | None = field(default=None, repr=False)
    """A harness whose installed files the agent's sandbox is to mount."""

    @property
    def bare(self) -> "Task":
        return replace(self, wrappers=(), witness=()) if self.wrappers else self

    @property
    def instruction(self) -> str:
        return self.steps[0].instruction

    @property
    def lineage(self) -> str:
        return self.own_lineage or self.name.removesuffix(f"~{self.copy_number}")

    @property
    def has_reference(self) -> bool:
        return all(step.solution for step in self.steps)

    @cached_property
    def key(self) -> str:
        """Changes with any of the task's files."""
        return digest_tree(self.path)

    def verifier_of(self, step: Step) -> "Task":
        """A step's separate verifier, as a task of its own."""
        assert step.separate
        agent = replace(step.verifier, env={}, network="no-network", allowed_hosts=())
        own = Step(step.instruction, step.tests, None, agent, step.verifier, step.name)
        return replace(self, environment=step.separate.environment, steps=(own,), bundle=None)

    @property
    def parts(self) -> list["Task"]:
        """The task and its separate verifiers: all that needs a sandbox."""
        return [self, *(self.verifier_of(step) for step in self.steps if step.separate)]
