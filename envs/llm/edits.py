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
    content: str | None = Field(max_length=MAX_BYTES, description="The file's whole new text, or null to remove it.")
    executable: bool = False


def apply_edits(edits: Iterable[Edit], root: Path) -> None:
    """Whatever stands in a path's way is replaced, so that no link is ever followed."""
    for edit in edits:
        path = root / edit.path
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
        if edit.content is not None:
            path.write_bytes(edit.content.encode())
            path.chmod(0o755 if executable or edit.content.startswith("#!") else 0o644)
