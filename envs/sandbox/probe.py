"""Checks, before any work, that this machine can start a sandbox."""

import logging
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from ...configs.errors import MachineError
from ...configs.sandbox import SandboxConfig
from ..runtime.engines import docker_problem
from .choice import bubblewrap_problem
from .harbor import MISSING_PROTECTIONS

_log = logging.getLogger(__name__)
_DOCKER = "Start Docker, or name its address in DOCKER_HOST or sandbox.docker.hosts."
_APPARMOR = """AppArmor restricts user namespaces here. Allow them for bubblewrap:
  echo 'abi <abi/4.0>, profile bwrap {path} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap"""


def require_sandbox(config: SandboxConfig) -> None:
    if config.kind == "harbor":
        if not find_spec("harbor"):
            fix = "on Python 3.12 or later, run `pip install -e '.[harbor]'`"
            raise MachineError(f"sandbox.kind: Harbor is not installed; {fix}")
        _log.warning(
            "the harbor sandbox lacks protections that the others give:\n- %s", "\n- ".join(MISSING_PROTECTIONS)
        )
    elif config.kind == "docker" and (problem := docker_problem(config)):
        raise MachineError(f"the sandbox cannot start: {problem}\n{_DOCKER}")
    elif config.kind in ("auto", "bubblewrap") and (problem := bubblewrap_problem()):
        if config.kind == "auto" and not docker_problem(config):
            return
        raise MachineError(f"the sandbox cannot start: {problem}\n{_fix()}")


def _fix() -> str:
    if sys.platform != "linux":
        return _DOCKER
    path = shutil.which("bwrap")
    if path is None:
        return "Run `make setup`, or `sudo apt-get install bubblewrap util-linux`."
    restriction = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if restriction.exists() and restriction.read_text().strip() == "1":
        return _APPARMOR.format(path=path)
    return (
        "It needs unprivileged user namespaces (`sudo sysctl user.max_user_namespaces=15000`; in a container, "
        "`--privileged`), and a TMPDIR that every user can enter."
    )
