"""Files that an author writes. None can land outside the folder that it is meant for."""

import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from ...configs.text import MAX_BYTES, MAX_DEPTH


def inside(path: str) -> str:
    """The path in its plain form. Raises ValueError unless it stays below the folder that it starts from."""
    parts = PurePosixPath(path).parts
    if not parts or path.startswith(("/", "~")) or ".." in parts or "\\" in path or not path.isprintable():
        raise ValueError(f"{path!r} is not a relative path inside the folder")
    if len(parts) > MAX_DEPTH - 10 or len(path.encode()) > 1024 or any(len(part.encode()) > 200 for part in parts):
        raise ValueError(f"{path[:40]!r}... is too long a path")
    return "/".join(parts)


class Edit(BaseModel):
    path: Annotated[str, AfterValidator(inside)]
    content: str | None = Field(max_length=MAX_BYTES, description="The new text, or null to remove the file.")
    old: str | None = Field(
        default=None, description="The text to replace, which occurs once. Null for the whole file."
    )
    executable: bool = False


def apply_edits(edits: Iterable[Edit], root: Path) -> None:
    """Whatever stands in a path's way is replaced, so that no link is ever followed. Raises ValueError."""
    for edit in edits:
        path = root / edit.path
        content = _patched(edit, root) if edit.old else edit.content
        parents = [root / parent for parent in reversed(PurePosixPath(edit.path).parents[:-1])]
        for parent in parents:
            if parent.is_symlink() or parent.is_file():
                parent.unlink()
            parent.mkdir(exist_ok=True)
        executable = edit.executable or (
            path.is_file() and bool(path.lstat().st_mode & 0o100) and not path.is_symlink()
        )
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if content is not None:
            path.write_bytes(content.encode(errors="surrogateescape"))
            path.chmod(0o755 if executable or content.startswith("#!") else 0o644)


def _patched(edit: Edit, root: Path) -> str:
    path, old, new = root / edit.path, edit.old or "", edit.content or ""
    if not path.is_file() or path.resolve() != root.resolve() / edit.path:
        raise ValueError("there is no such plain file to patch")
    text = path.read_bytes().decode(errors="surrogateescape")
    if old not in text and "\r\n" in text:  # the author is shown plain line ends
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if (count := text.count(old)) != 1:
        raise ValueError(f"`old` must occur once in the file, and it occurs {count} times")
    return text.replace(old, new)
