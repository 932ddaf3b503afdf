"""Paths inside a sandbox, as text."""

import posixpath
from collections.abc import Callable

from ..configs.errors import SandboxError


def absolute(folder: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join("/", folder, path)).lstrip("/")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder if folder == "/" else f"{folder}/")


def follow(read_link: Callable[[str], str | None], path: str, stop_at: tuple[str, ...] = ()) -> str:
    """Where `path` leads inside a sandbox. It follows no link in the top-level folders `stop_at`."""
    done: list[str] = []
    ahead = path.split("/")
    links = 0
    while ahead and links <= 40:  # the kernel's own bound
        part = ahead.pop(0)
        if part == "..":
            done = done[:-1]
        elif part not in ("", "."):
            if not done and part in stop_at:
                return "/".join(["", part, *(name for name in ahead if name != "..")])
            if target := read_link("/".join(["", *done, part])):
                links += 1
                done = [] if target.startswith("/") else done
                ahead = target.split("/") + ahead
            else:
                done.append(part)
    if ahead:
        raise SandboxError(f"{path} is a loop of links")
    return "/" + "/".join(done)
