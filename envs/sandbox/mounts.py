"""The bubblewrap command line: what a sandbox sees of the host."""

import functools
import itertools
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...configs.errors import SandboxError
from ..runtime.scratch import new_folder, sandbox_uid
from .contract import PROGRAM_FOLDERS

SYSTEM_FOLDERS = (*PROGRAM_FOLDERS, "etc", "proc", "dev")
# What a container's root may do to files and low ports. They reach nothing outside the sandbox's own namespaces.
_IMAGE_CAPABILITIES = ("DAC_OVERRIDE", "FOWNER", "NET_BIND_SERVICE")
_VARIABLES = {"HOME": "/root", "TAR_OPTIONS": "--no-same-owner"}  # with one user, tar cannot give files to another
_turns = itertools.count()
_ETC = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "hostname": "sandbox\n",
    "profile": "PS1='\\u@\\h:\\w\\$ '\n",  # a terminal's prompt, as in a Debian image
}


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise SandboxError(f"{name} is not installed")
    return path


def as_sandbox_user() -> list[str]:
    uid = sandbox_uid()
    return [] if uid is None else [program("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def on_cpus(cpus: float | None) -> list[str]:
    """Sandboxes take the cores in turn."""
    cores = sorted(os.sched_getaffinity(0))
    if cpus is None or math.ceil(cpus) >= len(cores):
        return []
    chosen = (cores[next(_turns) % len(cores)] for _ in range(math.ceil(cpus)))
    return [program("taskset"), "--cpu-list", ",".join(map(str, chosen))]


def overlay(lower: Path, folder: Path, destination: str) -> list[str]:
    """`folder/root` takes all that is written."""
    return ["--overlay-src", str(lower), "--overlay", str(folder / "root"), str(folder / "work"), destination]


def outer_bwrap(lower: Path, folder: Path) -> list[str]:
    """The host as it is, with the overlay at `folder/merged`. A verifier enters here to share live folders."""
    merged = overlay(lower, folder, str(folder / "merged"))
    return [program("bwrap"), "--unshare-user", "--die-with-parent", "--dev-bind", "/", "/", *merged]


def bwrap(
    root: list[str],
    folder: Path,
    workdir: str,
    env: Mapping[str, str],
    image: bool,
    online: bool,
    under_dev: Sequence[str] = (),
) -> list[str]:
    """Arguments for a sandbox whose root is mounted by `root`: an image, or else files under the host's programs."""
    arguments = [program("bwrap"), "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    arguments += ["--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--hostname", "sandbox"]
    arguments += [word for name in _IMAGE_CAPABILITIES if image for word in ("--cap-add", f"CAP_{name}")]
    arguments += ["--die-with-parent", "--new-session", "--as-pid-1", *root, *([] if image else _system(online))]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--bind", str(folder / "shm"), "/dev/shm", *under_dev]
    arguments += ["--remount-ro", "/dev", "--chdir", workdir, "--clearenv"]
    for name, value in {**_VARIABLES, **env}.items():
        arguments += ["--setenv", name, value]
    return arguments


def write_settings(root: Path, lower: Path, online: bool) -> None:
    """The files in /etc that Docker would give a container, and what apt needs where there is only one user."""
    texts = {name: _ETC[name] for name in ("hosts", "hostname")}
    if online and os.path.isfile("/etc/resolv.conf"):
        texts["resolv.conf"] = Path("/etc/resolv.conf").read_text()
    if (lower / "etc/apt/apt.conf.d").is_dir():
        retries = "" if online else 'Acquire::Retries "0";\n'
        texts["apt/apt.conf.d/99termrise"] = f'APT::Sandbox::User "root";\n{retries}'
    for name, text in texts.items():
        (root / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "etc" / name).write_text(text)


def limits(max_processes: int, memory_mb: int, storage_mb: int) -> str:
    """Shell that sets hard limits for each process. Totals are left to the watchdog."""
    return f"ulimit -c 0 -u {max_processes} -d {memory_mb * 1024} -f {storage_mb * 1024} 2>/dev/null; umask 022\n"


@functools.cache
def _system(online: bool) -> list[str]:
    arguments = []
    for name in PROGRAM_FOLDERS:
        if os.path.islink(f"/{name}"):
            arguments += ["--symlink", os.readlink(f"/{name}"), f"/{name}"]
        elif os.path.isdir(f"/{name}"):
            arguments += ["--ro-bind", f"/{name}", f"/{name}"]
    # The host's /etc holds secrets. The sandbox gets only what programs need in order to be found and to start.
    etc = new_folder()
    etc.chmod(0o755)
    for name, text in _ETC.items():
        (etc / name).write_text(text)
    for name in ("ld.so.cache", "os-release", "protocols", "services", *(["resolv.conf"] if online else [])):
        if os.path.isfile(f"/etc/{name}"):
            shutil.copyfile(f"/etc/{name}", etc / name)
    for file in etc.iterdir():
        file.chmod(0o644)
    arguments += ["--ro-bind", str(etc), "/etc"]
    for name in ("alternatives", *(["ssl/certs"] if online else [])):
        (etc / name).mkdir(0o755, parents=True)
        arguments += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return arguments
