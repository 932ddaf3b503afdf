"""The agent's files on their way from one sandbox to another, as a tar archive that the agent may have forged."""

import tarfile
from collections.abc import Callable, Container
from pathlib import PurePosixPath
from typing import IO

from ...configs.errors import SandboxError
from ..paths import absolute
from .contract import READ_BYTES

_KEPT_ATTRIBUTES = ("SCHILY.xattr.system.posix_acl_", "SCHILY.xattr.user.", "SCHILY.xattr.security.capability")


class UntrustedTar:
    """The members by path. One that lies below a link or a file is left out, since unpacking would misplace it."""

    def __init__(self, file: IO[bytes], max_mb: int, only: Container[str] | None = None) -> None:
        """With `only`, each member must be one of those paths, and come after its folder."""
        self.members: dict[str, tarfile.TarInfo] = {}
        file.seek(0)
        try:
            self._tar = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115
            found = self._tar.getmembers()
        except (tarfile.TarError, ValueError) as error:
            raise SandboxError(f"its files cannot be read with its own tar: {error}") from error
        if sum(member.size for member in found) > max_mb << 20:
            raise SandboxError(f"the files exceed the limit of {max_mb} MB")
        for member in found:
            path = absolute("/", member.name)
            plain = member.isreg() or member.isdir() or member.issym() or member.islnk() or member.isfifo()
            if plain and path != "/" and path not in self.members and self._fits(path, only):
                self.members[path] = member

    def read(self, path: str) -> bytes | None:
        member = self.members.get(path)
        file = self._tar.extractfile(member) if member and member.isreg() and member.size <= READ_BYTES else None
        return file.read() if file else None

    def content(self, path: str) -> bytes | None:
        """Of a plain file of any size, or of a hard link to one."""
        member = self.members[path]
        member = self.members.get(absolute("/", member.linkname), member) if member.islnk() else member
        file = self._tar.extractfile(member) if member.isreg() else None
        return file.read() if file else None

    def copy_to(self, tar: tarfile.TarFile, hides: Callable[[str], bool] = lambda _: False) -> None:
        written: set[str] = set()
        for path, member in self.members.items():
            if hides(path):
                continue
            target = absolute("/", member.linkname)
            if member.islnk() and target not in written:  # its first name is withheld, so this one holds the content
                member = self.members.get(target, member)
                if not member.isreg():
                    continue
            copy = tarfile.TarInfo(path[1:])
            copy.type = tarfile.REGTYPE if member.isreg() else member.type
            copy.mode, copy.uid, copy.gid, copy.mtime = member.mode, member.uid, member.gid, member.mtime
            copy.size = member.size if member.isreg() else 0
            copy.linkname = target[1:] if member.islnk() else member.linkname
            copy.pax_headers = {k: v for k, v in member.pax_headers.items() if k.startswith(_KEPT_ATTRIBUTES)}
            tar.addfile(copy, self._tar.extractfile(member) if member.isreg() else None)
            written |= {path} if member.isreg() else set()

    def _fits(self, path: str, only: Container[str] | None) -> bool:
        above = [self.members.get(str(folder)) for folder in PurePosixPath(path).parents[:-1]]
        if only is None:
            return all(member is None or member.isdir() for member in above)
        return path in only and all(member and member.isdir() for member in above)
