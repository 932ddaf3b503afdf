"""Writes a Harbor task directory."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from ..storage import FORMAT_VERSION, atomically

FIXED_TIME = 1_735_732_800  # noon UTC on 1 January 2025


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644


@dataclass(frozen=True)
class Draft:
    """A task before it is on disk. `files` are by path in the task directory."""

    name: str
    instruction: str
    metadata: Mapping[str, Any]
    files: Mapping[str, File]
    timeout_s: float = 60.0


def write_task(draft: Draft, folder: Path) -> Path:
    manifest = {
        "schema_version": "1.4",
        "metadata": {"termrise_format": FORMAT_VERSION, **draft.metadata},
        "agent": {"timeout_sec": draft.timeout_s},
        "verifier": {"timeout_sec": draft.timeout_s},
    }
    files = {
        **draft.files,
        "task.toml": File(tomlkit.dumps(manifest).encode()),
        "instruction.md": File(f"{draft.instruction}\n".encode()),
    }
    with atomically(folder / draft.name) as root:
        for relative, file in files.items():
            path = root / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(file.mode)
            os.utime(path, (FIXED_TIME, FIXED_TIME))
    return folder / draft.name
