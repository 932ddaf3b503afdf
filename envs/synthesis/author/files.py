"""A task's folder as the author sees it: an overview and differences, both of a bounded size."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...digests import digest, digest_file
from ...prompts import prompt

OVERVIEW_CHARS = 36_000
_FILE_CHARS, _LISTED, _TEXT_BYTES = 12_000, 150, 1 << 20
_UNSEEN = ("task.toml", "environment/repository/")  # the second is git's own data


def cut(text: str, limit: int) -> str:
    """Keeps both ends, since an error is usually at the last."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[... {len(text) - limit} characters left out ...]\n{text[-limit // 2 :]}"


def files_in(folder: Path) -> dict[str, Path]:
    """Plain files, by their path in the folder. No link is followed."""
    top = str(folder)
    paths = sorted(f"{parent}/{name}" for parent, _, names in os.walk(top) for name in names)
    return {path[len(top) + 1 :]: Path(path) for path in paths if not os.path.islink(path)}


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_in(folder).values())


def text_in(file: Path | None) -> str | None:
    """None if it is binary or very large. A missing file is empty."""
    if file is None:
        return ""
    if file.stat().st_size > _TEXT_BYTES or b"\0" in (content := file.read_bytes()):
        return None
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def fingerprint(folder: Path) -> str:
    """Of names and texts. A binary fixture often holds the time at which it was made, so its bytes do not count."""
    return digest([(name, text_in(file)) for name, file in _seen(folder).items()])


def overview(folder: Path) -> str:
    """The instruction and small files come first, and those that do not fit are only named."""

    def rank(name: str) -> tuple[bool, bool, int]:
        return not name.endswith("instruction.md"), name.startswith("environment/"), files[name].stat().st_size

    files, shown, room = _seen(folder), [], OVERVIEW_CHARS
    for name in sorted(files, key=rank)[:_LISTED]:
        if text := text_in(files[name]):
            text = re.sub(r"\n{5,}", lambda gap: f"\n[... {len(gap[0]) - 1} empty lines ...]\n", text)
        fits = text is not None and len(text) <= min(_FILE_CHARS, room)
        room -= len(text or "") * fits
        shown.append((name, files[name].stat().st_size, text if fits else None))
    return prompt("author/files", shown=shown, more=max(0, len(files) - _LISTED))


def changed_files(old: Path, new: Path) -> Iterator[tuple[str, str | None, str | None]]:
    """Each file that differs, with its two texts."""
    before, after = _seen(old), _seen(new)
    for name in sorted(before.keys() | after.keys()):
        if name not in before or name not in after or digest_file(before[name]) != digest_file(after[name]):
            yield name, text_in(before.get(name)), text_in(after.get(name))


def difference(old: Path, new: Path, limit: int = 30_000) -> str:
    """A unified diff, with the instruction first. Each file gets a share of the room."""
    parts = []
    for name, before, after in sorted(changed_files(old, new), key=lambda each: "instruction.md" not in each[0]):
        if before is None or after is None:
            parts.append(f"The binary or large file {name} is added, changed or removed.")
        else:
            rows = difflib.unified_diff(before.split("\n"), after.split("\n"), f"a/{name}", f"b/{name}", lineterm="")
            parts.append("\n".join(rows))
    share = limit if sum(map(len, parts)) <= limit else max(1000, limit // len(parts))
    return cut("\n".join(cut(part, share) for part in parts), limit)


def _seen(folder: Path) -> dict[str, Path]:
    return {name: file for name, file in files_in(folder).items() if not name.startswith(_UNSEEN)}
