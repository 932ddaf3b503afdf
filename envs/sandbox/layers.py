"""A container's changes, read from its overlay's upper layer. Docker's own answer walks the whole image."""

import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from .files import walk

CHANGED, ADDED, REMOVED = 0, 1, 2


def read_changes(upper: str, lowers: list[str]) -> dict[str, int] | None:
    """None unless this process can read the layers, and they use nothing but whiteouts and opaque folders."""
    if not _sees_marks() or not os.path.isdir(upper) or os.stat(upper).st_uid:  # a rootless engine's marks differ
        return None
    changes: dict[str, int] = {}
    below = {"": lowers}  # for each folder, the image's layers that show through it
    opaque: set[str] = set()
    try:
        for path, status, parent in walk(Path(upper)):
            above, _, name = path.rpartition("/")
            layers = _holders(below[above], path)
            if _is_whiteout(status):
                changes |= {path: REMOVED} if layers else {}
                continue
            changes[path] = CHANGED if layers else ADDED
            if stat.S_ISDIR(status.st_mode):
                marks = _marks(f"/proc/self/fd/{parent}/{name}")
                if "redirect" in marks:
                    return None
                below[path] = [layer for layer in layers if stat.S_ISDIR(os.lstat(layer + path).st_mode)]
                opaque |= {path} if "opaque" in marks or above in opaque else set()
        for folder in opaque:
            shipped = {f"{folder}/{name}" for layer in below[folder] for name in os.listdir(layer + folder)}
            changes |= {path: REMOVED for path in shipped - changes.keys() if _holders(below[folder], path)}
    except OSError:
        return None
    return changes


@cache
def _sees_marks() -> bool:
    """Only a process with CAP_SYS_ADMIN on the host does. To any other, an opaque folder looks plain."""
    with suppress(OSError, AttributeError), tempfile.NamedTemporaryFile() as file:
        os.setxattr(file.name, "trusted.termrise", b"y")
        return True
    return False


def _holders(layers: list[str], path: str) -> list[str]:
    """The layers, from the top, that make up what the image has at the path."""
    found: list[str] = []
    for layer in layers:
        with suppress(FileNotFoundError):
            status = os.lstat(layer + path)
            folder = stat.S_ISDIR(status.st_mode)
            if _is_whiteout(status) or (found and not folder):
                break
            found.append(layer)
            if not folder or "opaque" in _marks(layer + path):
                break
    return found


def _is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and not status.st_rdev


def _marks(path: str) -> set[str]:
    return {name.removeprefix("trusted.overlay.") for name in os.listxattr(path, follow_symlinks=False)}
