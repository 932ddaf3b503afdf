"""An installed harness as a Docker volume, which also works on an engine of another machine."""

from contextlib import closing
from dataclasses import replace

from ...configs.harness import HarnessConfig
from ...configs.sandbox import SandboxConfig
from ..runtime.bundles import LAST_MEMBER, MOUNT, install_bundle
from ..runtime.engines import Engine
from ..runtime.images.store import Store
from .container import Container, Spec

_filled: set[tuple[int, str]] = set()


def with_bundle(spec: Spec, harness: HarnessConfig, engine: Engine, config: SandboxConfig) -> Spec:
    archive = install_bundle(harness, config)
    name = f"termrise-harness-{archive.stem}"
    if (id(engine), name) not in _filled:
        writable = replace(spec, network="none", volumes=((name, "/.harness", False),))
        with Store(config).lock(name), closing(Container(engine.api, writable)) as filler, archive.open("rb") as file:
            if "found" not in filler.execute(f"[ -e /.harness/{LAST_MEMBER} ] && echo found", 60):
                filler.put(file, "/.harness")
        _filled.add((id(engine), name))
    return replace(spec, volumes=((name, MOUNT, True),))
