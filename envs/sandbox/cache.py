"""Keeps in the store what was learned of a task, for as long as the task, its images and the settings stay the same."""

import functools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ..digests import digest, digest_file
from ..runtime.images.prepare import sources_of
from ..runtime.images.store import Store
from ..storage import read_record, write_record
from ..tasks.task import Task
from .choice import choose, prepared

_WITHOUT_EFFECT = {"kind", "store", "docker", "max_output_bytes", "command_timeout_s", "max_unpacked"}


class TaskCache:
    def __init__(self, task: Task, config: SandboxConfig, what: str) -> None:
        store = Store(config)
        kinds = [choose(part, config).kind for part in task.parts]
        sources = (source for part in task.parts if prepared(part, config) for source in sources_of(part))
        images = [image.key for source in sources if (image := store.find(source))]
        passed = [os.environ.get(name) for name in config.pass_env]
        self.key = digest(task.key, kinds, images, config.model_dump_json(exclude=_WITHOUT_EFFECT), passed, _rules())
        portable = images or "bubblewrap" not in kinds  # on the host's programs, it holds for this machine only
        self._path = store.folder / what / f"{self.key if portable else digest(self.key, os.uname())}.json"

    def recall(self) -> dict[str, Any] | None:
        with suppress(UserError):
            return read_record(self._path)
        return None

    def keep(self, record: dict[str, Any]) -> None:
        with suppress(OSError):  # a store may be read-only
            write_record(self._path, record)


@functools.cache
def _rules() -> str:
    """Changes with any of the code in `envs`, which holds all that reads tasks and reaches verdicts."""
    files = (file for file in Path(__file__).parents[1].rglob("*.*") if file.suffix != ".pyc")
    return digest(sorted(digest_file(file) for file in files if file.is_file()))
