"""Puts a task's files into a folder, or into an archive, for a sandbox."""

import io
import os
import posixpath
import stat
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..paths import follow
from ..tasks.task import Copy


@dataclass(frozen=True)
class ArchiveEntry:
    """A file, folder or link, with its path in the sandbox."""

    source: Path
    path: str
    mode: int | None
    top: bool
    """Whether it is what a Copy names, and not something inside that."""
    script: bool
    empty: bool
    """Whether it is a folder that a Copy names, and of which nothing is copied."""

    @property
    def folder_mode(self) -> int:
        return self.source.stat().st_mode & 0o7777 if self.mode is None else self.mode

    @property
    def link(self) -> str | None:
        return os.readlink(self.source) if not self.top and self.source.is_symlink() else None

    def read(self) -> tuple[bytes, int, os.stat_result]:
        """A file's content, mode and status. A script gets plain line ends and its run bits."""
        content, status = self.source.read_bytes(), self.source.stat()
        mode = status.st_mode & 0o777 if self.mode is None else self.mode
        if self.script:
            return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"), mode | 0o555, status
        return content, mode, status


def entries(copies: Iterable[Copy], as_scripts: bool = False) -> Iterator[ArchiveEntry]:
    for copy in copies:
        for source in (members := copy.members):
            path = posixpath.normpath(posixpath.join(copy.destination, source.relative_to(copy.source)))
            top, mode = source == copy.source, copy.mode
            if source.is_dir() and (top or as_scripts):
                mode = 0o755
            empty = top and source.is_dir() and len(members) == 1
            yield ArchiveEntry(source, path, mode, top, as_scripts and source.suffix == ".sh", empty)


def place(found: Iterable[ArchiveEntry], root: Path, lower: Path | None = None) -> None:
    """Writes under `root`, in which nothing runs. `lower` is the image that it will lie over."""

    def read_link(path: str) -> str | None:
        place = f"{root}{path}" if lower is None or os.path.lexists(f"{root}{path}") else f"{lower}{path}"
        return os.readlink(place) if os.path.islink(place) else None

    def make_folder(target: Path) -> None:
        """It hides the mode of the image's folder, so it takes that."""
        if not target.is_dir():
            make_folder(target.parent)
            target.mkdir()
            below = lower / target.relative_to(root) if lower else None
            target.chmod(stat.S_IMODE(below.stat().st_mode) if below and below.is_dir() else 0o755)

    for entry in found:
        # Resolved inside the root, so that no link there can lead out of it.
        folder, name = posixpath.split(entry.path)
        link = entry.link
        target = Path(f"{root}{follow(read_link, folder if link else entry.path)}", name if link else "")
        if not link and entry.source.is_dir():
            make_folder(target)
            if not entry.top:
                target.chmod(entry.folder_mode | 0o700)
            continue
        if not link and target.is_dir():
            target /= entry.source.name
        make_folder(target.parent)
        target.unlink(missing_ok=True)
        if link:
            target.symlink_to(link)
            continue
        content, mode, status = entry.read()
        target.write_bytes(content)
        # On the host's programs, the owner's write bit stands in for a container's root, who may write to any file.
        target.chmod(mode if lower else mode | 0o200)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def pack(found: Iterable[ArchiveEntry], tar: tarfile.TarFile) -> None:
    """A folder that a Copy names gets no member unless it is empty, so that one in the image stays as it is."""
    for entry in found:
        member = tarfile.TarInfo(entry.path.lstrip("/"))
        content = b""
        if link := entry.link:
            member.type, member.linkname = tarfile.SYMTYPE, link
        elif entry.source.is_dir():
            if entry.top and (not entry.empty or entry.path in ("/", "/tmp")):
                continue
            member.type, member.mode = tarfile.DIRTYPE, entry.folder_mode
        else:
            content, member.mode, status = entry.read()
            member.size, member.mtime = len(content), int(status.st_mtime)
        tar.addfile(member, io.BytesIO(content))
