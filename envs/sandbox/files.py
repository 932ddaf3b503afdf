"""Moves files in and out of a sandbox's root. Whatever is in that root may be hostile."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..tasks.task import Copy
from .contract import FOREIGN_FOLDERS, Change, SandboxError


def place(copies: Iterable[Copy], root: Path, as_scripts: bool = False) -> None:
    """Copies a task's files under `root`. `as_scripts` mends shell scripts' line ends and run bits."""
    for copy in copies:
        sources = [copy.source, *sorted(copy.source.rglob("*"))] if copy.source.is_dir() else [copy.source]
        for source in sources:
            # Resolved inside the root, so that a link which an earlier COPY placed cannot lead out of it.
            target = root / follow(root, str(copy.destination / source.relative_to(copy.source))).lstrip("/")
            if source.is_symlink() and source != copy.source:
                target.unlink(missing_ok=True)
                target.symlink_to(os.readlink(source))
                continue
            if source.is_dir():
                target.mkdir(parents=True, exist_ok=True)
                continue
            if target.is_dir():
                target /= source.name
                target.unlink(missing_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            status = source.stat()
            # The owner's write bit stands in for a container's root, who may write to any file.
            mode = (status.st_mode & 0o777 if copy.mode is None else copy.mode) | 0o200
            if as_scripts and source.suffix == ".sh":
                target.write_bytes(target.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
                mode |= 0o555
            target.chmod(mode)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def stamps(root: Path) -> dict[str, int]:
    """Each entry's change time, which no process can set back."""
    return {path: status.st_ctime_ns for path, status, _ in _entries(root)}


def size_mb(root: Path) -> float:
    """Counts holes in sparse files, because a snapshot fills them."""
    return sum(max(status.st_size, 512) for _, status, _ in _entries(root)) / 2**20


def snapshot(root: Path, copy: Path, before: dict[str, int], limit_mb: int) -> tuple[Change, ...]:
    """Copies `root` while the agent's jobs may still run in it, and lists what changed since `before`."""
    changed, folders = [], []
    inodes: dict[int, str] = {}
    room = limit_mb * 2**20
    copy.mkdir()
    try:
        for path, status, parent in _entries(root):
            target = f"{copy}{path}"
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(target)
                folders.append((target, status))
                continue
            if status.st_nlink > 1 and status.st_ino in inodes:
                os.link(inodes[status.st_ino], target, follow_symlinks=False)
            elif (room := room - status.st_size) < 0:
                raise SandboxError(f"the files exceed the limit of {limit_mb} MB")
            elif _copy_entry(os.path.basename(path), parent, status, target):
                inodes[status.st_ino] = target
            else:
                continue
            if before.get(path) != status.st_ctime_ns:
                changed.append((path, stat.S_ISLNK(status.st_mode)))
        changes = tuple(
            Change(path, path not in before, follow(copy, path) if is_link else None) for path, is_link in changed
        )
        for target, status in reversed(folders):
            _copy_status(target, status)
    except OSError as error:
        raise SandboxError(f"the files cannot be copied for the verifier: {error.strerror}") from error
    return changes


def follow(root: Path, path: str) -> str:
    """Where `path` leads for a process whose root is `root`. It follows no link in the FOREIGN_FOLDERS."""
    done: list[str] = []
    ahead = path.split("/")
    links = 0
    while ahead and links <= 40:  # the kernel's own bound
        part = ahead.pop(0)
        if part == "..":
            done = done[:-1]
        elif part not in ("", "."):
            if not done and part in FOREIGN_FOLDERS:
                return "/".join(["", part, *(name for name in ahead if name != "..")])
            here = root.joinpath(*done, part)
            if os.path.islink(here):
                links += 1
                target = os.readlink(here)
                done = [] if target.startswith("/") else done
                ahead = target.split("/") + ahead
            else:
                done.append(part)
    if ahead:
        raise SandboxError(f"{path} is a loop of links")
    return "/" + "/".join(done)


def read_logs(folder: Path) -> dict[str, bytes]:
    logs = {}
    for name in ("reward.json", "reward.txt", "ctrf.json"):
        with suppress(OSError), open(os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            logs[name] = file.read(1 << 24) or b""
    return logs


def _entries(root: Path) -> Iterator[tuple[str, os.stat_result, int]]:
    """(path in the sandbox, status, descriptor of its folder), parents first, following no link."""
    try:
        for folder, children, files, descriptor in os.fwalk(root):
            names = children + files
            children.clear()  # enter only what was reported as a folder, even if a job swaps it meanwhile
            for name in names:
                try:
                    status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    continue
                if stat.S_ISDIR(status.st_mode):
                    children.append(name)
                yield f"{folder[len(str(root)) :]}/{name}", status, descriptor
    except RecursionError:
        raise SandboxError("its folders are nested too deeply") from None


def _copy_entry(name: str, parent: int, status: os.stat_result, target: str) -> bool:
    try:
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=parent), target)
            return True
        if stat.S_ISFIFO(status.st_mode):
            os.mkfifo(target)
        elif stat.S_ISREG(status.st_mode):
            with open(target, "xb") as written, suppress(PermissionError):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with open(os.open(name, flags, dir_fd=parent), "rb") as source:
                    left = status.st_size
                    while left and (sent := os.sendfile(written.fileno(), source.fileno(), None, left)):
                        left -= sent
        else:
            return False
    except FileNotFoundError:  # a background job removed it just now
        return False
    _copy_status(target, status)
    return True


def _copy_status(target: str, status: os.stat_result) -> None:
    os.chown(target, status.st_uid, status.st_gid)  # first, because it clears set-user-ID bits
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
