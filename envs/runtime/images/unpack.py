"""Unpacks a stored image on this node, once, as the read-only layer under bubblewrap's overlay."""

import fcntl
import os
import posixpath
import re
import shutil
import stat
import tarfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ...digests import digest
from ...paths import absolute
from .. import scratch
from .contents import OPAQUE, WHITEOUT
from .source import ImageError
from .store import Image, Store

# Other files are copied, because programs such as gzip refuse a file that has further links.
_INSTALLED = re.compile(
    r"^/(usr|lib\w*|s?bin|var/lib/(dpkg|apt)|var/cache|opt/(termrise|offline-packages))/|/(site-packages|node_modules)/"
)
_MOST_BUNDLES = 8


class _InUse(type(Path())):  # type: ignore[misc]
    """A folder that no process removes for as long as this object lives."""


def unpacked(image: Image, store: Store) -> Path:
    """Installed programs are hard links to unpacked layers, so a shared base takes its room once.

    Keep the result for as long as the root is used. Old roots that nobody holds make room for new ones.
    """

    def layer(name: str) -> Path:
        return _once(f"layer-{name}", lambda folder: _extract(store.whole_layer(name), folder))

    def join(root: Path) -> None:
        _remove_oldest("image", store.max_unpacked - 1)
        for name in image.layers:
            _lay_over(layer(name), root)
        _remove_oldest("layer", max(store.max_unpacked, len(image.layers)))

    return _once(f"image-{digest(image.layers)}", join)


def unpacked_bundle(archive: Path) -> Path:
    def fill(folder: Path) -> None:
        _remove_oldest("bundle", _MOST_BUNDLES - 1)
        _extract(archive, folder)

    return _once(f"bundle-{archive.stem}", fill)


def _once(name: str, fill: Callable[[Path], None]) -> Path:
    folder = scratch.lasting_folder() / name
    held = _InUse(folder)
    weakref.finalize(held, os.close, descriptor := os.open(f"{folder}.use", os.O_RDWR | os.O_CREAT, 0o600))
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    os.utime(descriptor)
    if not folder.exists():
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                scratch.remove(draft := folder.with_suffix(".partial"))
                draft.mkdir()
                try:
                    fill(draft)
                    scratch.chown_to_sandbox_user(draft)
                    draft.rename(folder)
                finally:
                    scratch.remove(draft)
    return held


def _remove_oldest(kind: str, keep: int) -> None:
    marks = [mark for mark in scratch.lasting_folder().glob(f"{kind}-*.use") if mark.with_suffix("").exists()]
    for mark in sorted(marks, key=lambda mark: -mark.stat().st_mtime_ns)[keep:]:
        with mark.open("r+") as file, suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            scratch.remove(draft := mark.with_suffix(".partial"))
            scratch.remove(mark.with_suffix("").rename(draft))


def _extract(archive: Path, root: Path) -> None:
    """Nothing is written through a link. Owners and devices are left out, since only root could keep them."""
    folders, files, times = {"/"}, set(), {}

    def is_folder(path: str) -> bool:
        if path not in folders and is_folder(posixpath.dirname(path)) and not os.path.lexists(f"{root}{path}"):
            os.mkdir(f"{root}{path}", 0o755)
            folders.add(path)
        return path in folders

    try:
        with tarfile.open(archive, "r:") as tar:
            for member in tar:
                path = absolute("/", member.name)
                target = f"{root}{path}"
                if member.isdir():
                    if is_folder(path):
                        os.chmod(target, member.mode | 0o700)
                        times[target] = member.mtime
                elif path in folders or not is_folder(posixpath.dirname(path)) or os.path.lexists(target):
                    continue
                elif member.issym():
                    os.symlink(member.linkname, target)
                elif member.islnk() and (first := absolute("/", member.linkname)) in files:
                    os.link(f"{root}{first}", target)
                elif member.isreg() and (content := tar.extractfile(member)):
                    with open(target, "xb") as written:
                        shutil.copyfileobj(content, written)
                    scratch.chown_to_sandbox_user(Path(target))  # first, because it clears set-user-ID bits
                    os.chmod(target, member.mode)
                    os.utime(target, (member.mtime, member.mtime))
                    files.add(path)
        for target, time in times.items():
            os.utime(target, (time, time))
    except tarfile.TarError as error:
        raise ImageError(f"{archive}: is damaged; copy the store again, or remove it and prepare the tasks") from error


def _lay_over(layer: Path, root: Path) -> None:
    copied: dict[int, Path] = {}  # by inode, so that the layer's own hard links stay
    for folder, children, files in os.walk(layer):
        here = root / (relative := os.path.relpath(folder, layer))
        installed = _INSTALLED.search(f"/{relative}/")
        hidden = [name.removeprefix(WHITEOUT) for name in files if name.startswith(WHITEOUT)]
        for name in os.listdir(here) if OPAQUE in files else set(hidden) - {"", ".", ".."}:
            _remove(here / name)
        for name in children + files:
            source, target = os.path.join(folder, name), here / name
            status = os.lstat(source)
            if stat.S_ISDIR(mode := status.st_mode):
                if target.is_symlink() or not target.is_dir():
                    _remove(target)
                    target.mkdir()
                target.chmod(stat.S_IMODE(mode))
            elif not name.startswith(WHITEOUT):
                _remove(target)
                if installed or stat.S_ISLNK(mode) or status.st_ino in copied or not mode & stat.S_IRUSR:
                    os.link(copied.get(status.st_ino, source), target, follow_symlinks=False)
                else:
                    copied[status.st_ino] = shutil.copyfile(source, target)
                    scratch.chown_to_sandbox_user(target)
                    shutil.copystat(source, target)
        os.utime(here, ns=(made := os.stat(folder).st_mtime_ns, made))


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except (IsADirectoryError, PermissionError):
        shutil.rmtree(path)
