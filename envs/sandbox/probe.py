"""Checks, before any work, that this machine can start the sandbox."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from ...configs.errors import MachineError
from ...configs.schema import Sandbox as SandboxConfig
from ..env import TaskEnv
from ..tasks.read import read_task
from ..tasks.write import Draft, File, write_task
from .contract import SandboxError

_FILES = {
    "environment/Dockerfile": File(b"FROM debian\n"),
    "tests/test.sh": File(b"echo 1 > /logs/verifier/reward.txt\n"),
}
_APPARMOR = """AppArmor restricts user namespaces here. Allow them for bubblewrap:
  echo 'abi <abi/4.0>, profile bwrap {path} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap"""


def require_sandbox(config: SandboxConfig) -> None:
    if sys.platform != "linux":
        raise MachineError("the bubblewrap sandbox needs Linux; run termrise on a Linux host or virtual machine")
    try:
        with tempfile.TemporaryDirectory() as folder:
            task = read_task(write_task(Draft("probe", "Do nothing.", {}, _FILES), Path(folder)))
            asyncio.run(_try(TaskEnv(task, config)))
    except SandboxError as error:
        raise MachineError(f"the sandbox cannot start: {error}\n{_fix()}") from error


async def _try(env: TaskEnv) -> None:
    try:
        await env.reset()
        verdict = await env.verify()
        if verdict.outcome == "error":
            raise SandboxError(verdict.reason)
    finally:
        await env.close()


def _fix() -> str:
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
