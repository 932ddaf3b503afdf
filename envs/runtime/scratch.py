"""Scratch space for sandboxes, which goes away even when this process is killed."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ...configs.errors import Outage, SandboxError

_REMOVE = 'chmod -R u+rwX "$1"; rm -rf "$1"'
_janitors: list[subprocess.Popen[bytes]] = []


def new_folder() -> Path:
    folder = Path(tempfile.mkdtemp(dir=_root()))
    chown_to_sandbox_user(folder)
    return folder


def check_room() -> None:
    """On a full disk the agent's commands and the tests fail too, and say nothing that termrise could read."""
    status = os.statvfs(folder := tempfile.gettempdir())
    if status.f_bavail * status.f_frsize < 1 << 20 or (status.f_files and status.f_favail < 100):
        raise Outage(f"the host has a full disk at {folder}; make room there, or set TMPDIR")


@functools.cache
def lasting_folder() -> Path:
    """This user's folder on this node for unpacked images, which outlive a run."""
    folder = Path(tempfile.gettempdir(), f"termrise-images-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise SandboxError(f"{folder} belongs to another user; set TMPDIR to a folder of your own")
    if (uid := sandbox_uid()) is not None:
        os.chown(folder, 0, uid)
        folder.chmod(0o750)
    return folder


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):  # the agent locked a folder, or nested them too deeply for Python
        subprocess.run(["sh", "-c", _REMOVE, "sh", folder], stderr=subprocess.DEVNULL, check=False)


def sandbox_uid() -> int | None:
    """Root's sandboxes run as `nobody`: the kernel exempts root from the process limit."""
    return 65534 if os.geteuid() == 0 else None


def chown_to_sandbox_user(folder: Path) -> None:
    """Makes a tree, in which no sandbox is running, the sandbox user's."""
    if (uid := sandbox_uid()) is None:
        return
    os.chown(folder, uid, uid)
    for parent, children, files in os.walk(folder):
        for name in children + files:
            if os.lstat(path := os.path.join(parent, name)).st_uid != uid:
                os.chown(path, uid, uid, follow_symlinks=False)


@functools.cache
def _root() -> Path:
    root = Path(tempfile.mkdtemp(prefix=f"termrise-{os.getpid()}-"))
    chown_to_sandbox_user(root)
    # The janitor's stdin closes when this process ends, however it ends.
    janitor = subprocess.Popen(
        ["sh", "-c", f"read _; sleep 0.5; {_REMOVE}", "sh", root],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    _janitors.append(janitor)
    return root
