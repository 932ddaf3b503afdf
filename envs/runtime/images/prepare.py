"""Puts all that tasks need into the store."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ....configs.errors import MachineError
from ....configs.sandbox import SandboxConfig
from ...digests import digest
from ...tasks.expansion import NeedsBuilder
from ...tasks.plan import is_simple, read_plan
from ...tasks.task import Task
from ..engines import choose_engine, docker_problem
from .build import Images, images_on
from .builders import DaemonlessBuilder
from .failures import Failures
from .source import ImageError, Source, agent_source, is_archive, local_name, packages_source, verifier_source
from .store import Store

_STEERS_INSTALLERS = re.compile(
    r"\b(PATH|HOME|VIRTUAL_ENV|(PIP|UV)_\w+|\w+_(PROXY|proxy))[= ]|pip\.conf|uv\.toml|/etc/apt\b|ca-certificates"
)


def needed_sources(task: Task) -> list[Source]:
    """The images that one sandbox of the task needs: the agent's, then those with its verifiers' packages."""
    shared = (verifier_source(task.environment, step) for step in task.steps if not step.separate)
    return [agent_source(task.environment), *(source for source in shared if source.installs)]


def sources_of(task: Task) -> list[Source]:
    """Those, and the image with its reference's packages, which it can do without."""
    return [*needed_sources(task), *filter(None, [packages_source(task)])]


def claim_of(task: Task) -> str | None:
    """A name for its environment, if the host's programs might do as well as its image."""
    environment = task.environment
    if not environment.layout or len(sources_of(task)) > 1:
        return None
    return digest(Source(environment.image, environment.dockerfile).key, len(task.parts))


def last_failure(task: Task, config: SandboxConfig) -> str:
    """Why an image of the task is not in the store, if making it has failed."""
    failures, store = Failures(config), Store(config)
    reasons = ((failures.reason(source), source) for part in task.parts for source in sources_of(part))
    return next((reason for reason, source in reasons if reason and not store.find(source)), "")


class Preparer:
    """Safe to call from several threads, and from several processes that share a store."""

    def __init__(self, config: SandboxConfig) -> None:
        self._config, self._store = config, Store(config)

    def prepare(self, task: Task) -> bool:
        """Whether anything was missing. Raises ImageError, at once if the same build is known to fail."""
        added = False
        for part in task.parts:
            timeout_s, (plain, *verifiers) = part.environment.build_timeout_s, needed_sources(part)
            packages = packages_source(part) if self._config.reference_packages else None
            share = _can_share(plain, bool(verifiers or packages))
            if not share and not all(map(self._has, verifiers)):
                self._keep(plain, timeout_s, whole=True)  # although other tasks may have brought its shared image
            for source in (plain, *verifiers):
                added |= self._add(source, timeout_s, share)
            if claim := claim_of(part):
                with suppress(OSError):  # a store may be read-only
                    self._store.claim(plain, claim)
            if packages:
                with suppress(ImageError, MachineError):  # the task can run without them
                    added |= self._add(packages, timeout_s, share)
        return added

    def forget_failures(self, task: Task) -> None:
        for part in task.parts:
            for source in sources_of(part):
                Failures(self._config).forget(source)

    def _add(self, source: Source, timeout_s: float, share: bool) -> bool:
        if self._has(source):
            return False
        plain = self._store.find(replace(source, installs=None))
        if (shared := source.shared) and (plain.under if plain else share):
            with suppress(NeedsBuilder):
                self._keep(shared, timeout_s)
        self._keep(source, timeout_s)
        return True

    def _has(self, source: Source, whole: bool = False) -> bool:
        if (found := self._store.find(source)) is None or (whole and found.under):
            return False
        return all(self._store.layer(name).exists() for name in found.layers)

    def _keep(self, source: Source, timeout_s: float, whole: bool = False) -> None:
        with self._store.lock(f"keep {source.key}"):
            if self._has(source, whole):
                return
            try:
                self._store.forget(source)
                local = local_name(source.name or "", self._config.images)
                if source.name and is_archive(local) and not source.installs and not source.steps:
                    image = self._store.import_archive(Path(local).expanduser(), {source.name: local})
                else:
                    image = self._images.to_store(self._images.obtain(source, timeout_s))
                self._store.keep(source, image)
            except OSError as error:
                raise ImageError(f"the image cannot be stored in {self._store.folder}: {error}") from error

    @cached_property
    def _images(self) -> Images:
        problem = docker_problem(self._config)
        if not problem:
            return images_on(choose_engine(self._config), self._config)
        if program := shutil.which("buildah") or shutil.which("podman"):
            return Images(DaemonlessBuilder(program), self._config)
        raise MachineError(
            f"nothing here can pull or build an image: {problem}, and neither buildah nor podman is installed. "
            "Prepare the tasks on another machine, and copy the store"
        )


def _can_share(source: Source, fetches: bool) -> bool:
    """Whether the task's own lines may be laid on a shared image. Packages are fetched there, without those lines."""
    own = read_plan(source.dockerfile).own if source.dockerfile else ()
    return all(is_simple(item) and not (fetches and _STEERS_INSTALLERS.search(item.rest)) for item in own)
