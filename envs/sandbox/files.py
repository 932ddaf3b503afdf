"""Copies and measures a bubblewrap sandbox's files. Whatever is in its root may be hostile."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...configs.errors import SandboxError
from ..runtime import scratch
from .contract import Change, failure


def stamps(root: Path) -> dict[str, int]:
    """Each entry's change time, which no process can set back."""
    return {path: status.st_ctime_ns for path, status, _ in walk(root)}


def size_mb(root: Path) -> float:
    """Counts holes in sparse files, because a snapshot fills them."""
    return sum(max(status.st_size, 512) for _, status, _ in walk(root)) / 2**20


def snapshot(root: Path, copy: Path, before: dict[str, int], limit_mb: int, lower: Path | None) -> list[Change]:
    """Copies `root` while the agent's jobs may still run in it, and lists what changed since `before`.

    Over an image, `root` is the overlay's upper layer, and the copy marks each removal with a whiteout of its own.
    """
    changes, folders, seen = [], [], set()
    inodes: dict[int, str] = {}
    in_image, opaque = {""} if lower else set(), set()  # folders that the image has too, and those made anew over them
    room = limit_mb * 2**20
    copy.mkdir()

    def remove(path: str) -> None:
        os.mknod(f"{copy}{path}", stat.S_IFCHR)
        changes.append(Change(path, "removed"))

    try:
        for path, status, parent in walk(root):
            target, (above, _, name) = f"{copy}{path}", path.rpartition("/")
            folder, shipped = stat.S_ISDIR(status.st_mode), above in in_image and os.path.lexists(f"{lower}{path}")
            if folder:
                os.mkdir(target)
                folders.append((target, status))
                if shipped and stat.S_ISDIR(os.lstat(f"{lower}{path}").st_mode):
                    in_image.add(path)
                    opaque |= {path} if above in opaque or _is_opaque(name, parent) else set()
            elif stat.S_ISCHR(status.st_mode):
                seen.add(path)
                remove(path)
                continue
            elif status.st_nlink > 1 and status.st_ino in inodes:
                os.link(inodes[status.st_ino], target, follow_symlinks=False)
            elif (room := room - status.st_size) < 0:
                raise SandboxError(f"the files exceed the limit of {limit_mb} MB")
            elif _copy_entry(name, parent, status, target):
                inodes[status.st_ino] = target
            else:
                continue
            seen.add(path)
            if before.get(path) != status.st_ctime_ns:
                link = os.readlink(target) if stat.S_ISLNK(status.st_mode) else None
                changes.append(
                    Change(path, "changed" if shipped or path in before else "added", folder, link, status.st_size)
                )
        for path in {f"{above}/{name}" for above in opaque for name in os.listdir(f"{lower}{above}")} - seen:
            remove(path)
        changes += [Change(path, "removed") for path in before if path not in seen]
        for target, status in reversed(folders):
            _copy_status(target, status)
    except OSError as error:
        raise failure(f"the files cannot be copied for the verifier: {error.strerror}", error) from error
    return changes


def read_file(path: Path, max_bytes: int) -> bytes | None:
    """None unless it is a plain file of at most that size."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            return file.read(status.st_size)
    return None


def discard(root: Path, path: str) -> None:
    """Takes a path out of a snapshot, unless a link lies on the way to it."""
    *above, name = path.strip("/").split("/")
    for part in above:
        if (root := root / part).is_symlink() or not root.is_dir():
            return
    if os.path.lexists(root / name):
        mode = root.stat().st_mode
        root.chmod(0o700)
        if (root / name).is_symlink() or not (root / name).is_dir():
            (root / name).unlink()
        else:
            scratch.remove(root / name)
        root.chmod(stat.S_IMODE(mode))


def _is_opaque(name: str, parent: int) -> bool:
    with suppress(OSError):
        return os.getxattr(f"/proc/self/fd/{parent}/{name}", "user.overlay.opaque", follow_symlinks=False) == b"y"
    return False


def walk(root: Path) -> Iterator[tuple[str, os.stat_result, int]]:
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
