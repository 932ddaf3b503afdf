"""The bubblewrap command line: what a sandbox sees of the host."""

import functools
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from .contract import SandboxError
from .scratch import new_folder, sandbox_uid

_PROGRAM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
SYSTEM_FOLDERS = (*_PROGRAM_FOLDERS, "etc", "proc", "dev")
_ETC = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "hostname": "sandbox\n",
}


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise SandboxError(f"{name} is not installed")
    return path


def as_sandbox_user() -> list[str]:
    uid = sandbox_uid()
    return [] if uid is None else [program("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def bwrap(root: Path, shared_memory: Path, workdir: str, env: Mapping[str, str]) -> list[str]:
    """Arguments for a sandbox without capabilities: `root`, under the host's programs."""
    arguments = [program("bwrap"), "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    arguments += ["--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--hostname", "sandbox"]
    arguments += ["--die-with-parent", "--new-session", "--as-pid-1", "--bind", str(root), "/", *_system()]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--bind", str(shared_memory), "/dev/shm", "--remount-ro", "/dev"]
    arguments += ["--chdir", workdir, "--clearenv"]
    for name, value in env.items():
        arguments += ["--setenv", name, value]
    return arguments


def limits(max_processes: int, memory_mb: int, storage_mb: int) -> str:
    """Shell that sets hard limits for each process. Totals are left to the watchdog."""
    return f"ulimit -c 0 -u {max_processes} -d {memory_mb * 1024} -f {storage_mb * 1024} 2>/dev/null; umask 022\n"


@functools.cache
def _system() -> list[str]:
    arguments = []
    for name in _PROGRAM_FOLDERS:
        if os.path.islink(f"/{name}"):
            arguments += ["--symlink", os.readlink(f"/{name}"), f"/{name}"]
        elif os.path.isdir(f"/{name}"):
            arguments += ["--ro-bind", f"/{name}", f"/{name}"]
    # The host's /etc holds secrets. The sandbox gets only what programs need in order to be found and to start.
    etc = new_folder()
    etc.chmod(0o755)
    for name, text in _ETC.items():
        (etc / name).write_text(text)
    for name in ("ld.so.cache", "os-release", "protocols", "services"):
        if os.path.isfile(f"/etc/{name}"):
            shutil.copyfile(f"/etc/{name}", etc / name)
    for file in etc.iterdir():
        file.chmod(0o644)
    (etc / "alternatives").mkdir(0o755)
    return [*arguments, "--ro-bind", str(etc), "/etc", "--ro-bind-try", "/etc/alternatives", "/etc/alternatives"]
