"""The recipe's `sandbox` section."""

from typing import Any

from pydantic import Field

from .section import Count, Names, Positive, Section, Size

CHANGEABLE_KEYS = {"store", "docker", "memory_mb", "storage_mb"}
"""The keys of `sandbox` that may differ when a run or an evaluation is resumed."""


class NetworkConfig(Section):
    build: str = Field(default="default", min_length=1)
    """The network for building images: `none`, `host`, or the name of a Docker network. `default` means Docker's
    bridge, or the host's network if there is no bridge."""
    agent: str = Field(default="none", min_length=1)
    """The network for the agent's commands. It takes the same values as `sandbox.network.build`."""
    verifier: str = Field(default="none", min_length=1)
    """The network for the verifier's tests. It takes the same values as `sandbox.network.build`."""


class DockerConfig(Section):
    hosts: Names = ()
    """Docker engines' URLs, in place of Docker's own setting. A sandbox starts on the engine that has the fewest."""
    spare: Count = 8
    """How many containers are started before they are needed, for each engine and rank."""


class HarborConfig(Section):
    environment: str = "docker"
    """The Harbor environment that provides the sandboxes, as in Harbor's `--env`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Options for the Harbor environment, as in Harbor's `--environment-kwarg`."""


class SandboxConfig(Section):
    kind: str = "auto"
    """The kind of [sandbox](../concepts/sandbox.md): `auto`, `bubblewrap`, `docker`, `harbor` or your own."""
    store: str | None = Field(default=None, min_length=1)
    """The folder for prepared images, fetched repositories and the gate's verdicts. If unset, it is `$TERMRISE_STORE`
    or `~/.cache/termrise`."""
    images: dict[str, str] = Field(default_factory=dict)
    """Maps a base image's name, or a pattern such as `python:*`, to a local image or an archive to use instead."""
    reference_packages: bool = True
    """If true, the packages that a reference solution installs are fetched for an agent that has no network."""
    max_unpacked: Size = 100
    """How many images stay unpacked on a node for bubblewrap. Images in use are never removed."""
    network: NetworkConfig = NetworkConfig()
    docker: DockerConfig = DockerConfig()
    harbor: HarborConfig = HarborConfig()
    pass_env: Names = ()
    """The host's environment variables that a task may read with `${VAR}`."""
    fixed_dates: bool = False
    """If true, `date`, `ls` and `git` show one fixed time. `run.deterministic` turns this on."""
    memory_mb: Size = 8192
    """A sandbox's memory limit in MB, for tasks that set none. Harbor gives such tasks no limit at all."""
    storage_mb: Size = 16384
    """A sandbox's storage limit in MB, for tasks that set none. Harbor sets no limit on Docker."""
    max_processes: Size = 256
    """The most processes that one sandbox may run."""
    max_output_bytes: Size = 10_000
    """The most bytes of a command's output that the agent sees. Longer output keeps its start and its end."""
    command_timeout_s: Positive | None = None
    """The time limit for one command of the agent, in seconds. If unset, it may take all the remaining time."""
    agent_timeout_s: Positive = 3600.0
    """The agent's time limit in seconds, for tasks that set none. Only time spent in commands counts."""
    reward_key: str = "reward"
    """The name of the reward, among those that a task's verifier reports, that decides whether an episode passes."""
    pass_threshold: float = 1.0
    """An episode passes if the reward that `reward_key` names is at least this value."""
