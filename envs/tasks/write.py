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
    follow_ups: tuple[str, ...] = ()
    """Further instructions. With any, each has its tests and solution in its `step_folder`."""
    folders: tuple[str, ...] = ()
    """Those that may be empty."""


def step_folder(index: int) -> str:
    return f"steps/round-{index + 1}"


def write_task(draft: Draft, folder: Path) -> Path:
    manifest: dict[str, Any] = {
        "schema_version": "1.4",
        "metadata": {"termrise_format": FORMAT_VERSION, **draft.metadata},
        "agent": {"timeout_sec": draft.timeout_s},
        "verifier": {"timeout_sec": draft.timeout_s},
    }
    instructions = {"instruction.md": draft.instruction}
    if draft.follow_ups:
        steps = {step_folder(index): text for index, text in enumerate((draft.instruction, *draft.follow_ups))}
        instructions = {f"{step}/instruction.md": text for step, text in steps.items()}
        manifest["steps"] = [{"name": Path(step).name, "verifier": manifest["verifier"]} for step in steps]
    files = {
        **draft.files,
        "task.toml": File(tomlkit.dumps(manifest).encode()),
        **{path: File(f"{text}\n".encode()) for path, text in instructions.items()},
    }
    with atomically(folder / draft.name) as root:
        for relative in draft.folders:
            (root / relative).mkdir(parents=True, exist_ok=True)
        for relative, file in files.items():
            path = root / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(file.mode)
            os.utime(path, (FIXED_TIME, FIXED_TIME))
    return folder / draft.name
