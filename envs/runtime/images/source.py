"""Which image an environment needs, and what an image says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from ....configs.errors import SandboxError
from ...digests import digest
from ...tasks.plan import read_plan
from ...tasks.task import Copy, Dockerfile, Environment, Step, Task
from .installs import Installs, find_installs
from .packages import Packages, find_packages


class ImageError(SandboxError):
    """An image cannot be pulled, built or read. Another try would end the same way for `kept_s`."""

    def __init__(self, message: str, kept_s: float = 0.0) -> None:
        super().__init__(message)
        self.kept_s = kept_s


@dataclass(frozen=True)
class Source:
    """The named image with `steps` built on it, or else the Dockerfile's; and on top of it a cache of packages."""

    name: str | None
    dockerfile: Dockerfile | None
    installs: Installs | Packages | None = None
    steps: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        keys = self.dockerfile and self.dockerfile.key, self.installs and self.installs.key
        return digest(self.name, *keys, *self.steps)

    @property
    def shared(self) -> "Source | None":
        """The image without the task's own lines, which other tasks may have in common with it."""
        if self.name or not self.dockerfile or (plan := read_plan(self.dockerfile)).obstacle:
            return None
        return Source(plan.base, None, self.installs, plan.steps)


@dataclass(frozen=True)
class ImageSettings:
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = "/"
    user: str = "root"
    entrypoint: tuple[str, ...] = ()
    copies: tuple[Copy, ...] = ()
    """The task's own files, where they are not in the image's layers."""

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> "ImageSettings":
        env = {name: value for name, _, value in (item.partition("=") for item in config.get("Env") or ())}
        entrypoint = tuple(config.get("Entrypoint") or ())
        return cls(env, config.get("WorkingDir") or "/", config.get("User") or "root", entrypoint)


def agent_source(environment: Environment) -> Source:
    """Tasks that only lay files on a base image all share that image."""
    if not environment.image and environment.layout and environment.layout.exact:
        return Source(environment.layout.image, None)
    return Source(environment.image, environment.dockerfile)


def verifier_source(environment: Environment, step: Step) -> Source:
    return replace(agent_source(environment), installs=find_installs(step.tests))


def packages_source(task: Task) -> Source | None:
    """The agent's image, with the packages that the reference installs fetched but not installed."""
    packages = find_packages(task)
    return replace(agent_source(task.environment), installs=packages) if packages else None


def local_name(name: str, images: Mapping[str, str]) -> str:
    """What `sandbox.images` puts in a base image's place. An exact name wins over a pattern."""
    return images.get(name) or next((local for key, local in images.items() if fnmatchcase(name, key)), name)


def is_root(user: str | None) -> bool:
    return user is None or set(user.split(":")) <= {"root", "0"}


def is_archive(name: str) -> bool:
    return name.startswith(("/", "./", "../", "~")) or name.endswith((".tar", ".tgz", ".tar.gz", ".tar.xz"))
