"""The recipe's `sandbox` section."""

from typing import Any

from pydantic import Field

from .section import Count, Names, Positive, Section, Size


class NetworkConfig(Section):
    build: str = Field(default="default", min_length=1)
    """`none`, `host`, or a Docker network. `default` is Docker's bridge, or the host's network where there is none."""
    agent: str = Field(default="none", min_length=1)
    """The same, for the agent."""
    verifier: str = Field(default="none", min_length=1)
    """The same, for the tests."""


class DockerConfig(Section):
    hosts: Names = ()
    """Engines' URLs, in place of Docker's own setting. A sandbox starts on the one that has the fewest."""
    spare: Count = 8
    """Containers started ahead of need, for each engine and rank."""


class HarborConfig(Section):
    environment: str = "docker"
    """Harbor's `--env`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Its `--environment-kwarg` pairs."""


class SandboxConfig(Section):
    kind: str = "auto"
    """`auto`, `bubblewrap`, `docker`, `harbor` or your own. See [sandboxes](../concepts/sandbox.md)."""
    store: str | None = Field(default=None, min_length=1)
    """Prepared images, fetched repositories and audits. Without it, `$TERMRISE_STORE` or `~/.cache/termrise`."""
    images: dict[str, str] = Field(default_factory=dict)
    """For a base image's name or a pattern such as `python:*`, a local image or an archive to use instead."""
    reference_packages: bool = True
    """Whether the packages that a reference solution installs are fetched for an agent that has no network."""
    max_unpacked: Size = 100
    """How many images stay unpacked on a node for bubblewrap. Those in use are never removed."""
    network: NetworkConfig = NetworkConfig()
    docker: DockerConfig = DockerConfig()
    harbor: HarborConfig = HarborConfig()
    pass_env: Names = ()
    """Host variables that a task's `${VAR}` may read."""
    fixed_dates: bool = False
    """`date`, `ls` and `git` show one fixed time. `run.deterministic` turns it on."""
    memory_mb: Size = 2048
    """For tasks that set none."""
    storage_mb: Size = 2048
    """For tasks that set none."""
    max_processes: Size = 256
    """In one sandbox."""
    max_output_bytes: Size = 10_000
    """Of longer output the agent sees the head and the tail."""
    command_timeout_s: Positive | None = None
    """For one command of the agent. Without it a command may take all the time that is left."""
    agent_timeout_s: Positive = 3600.0
    """For tasks that set none. Only time in commands counts as the agent's."""
    reward_key: str = "reward"
    """Which of a task's rewards says pass."""
    pass_threshold: float = 1.0
    """A pass is that reward at or above this."""
