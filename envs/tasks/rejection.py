"""A person's rejection of a task. It is the file NAME.rejected beside the folder NAME, and holds the reason."""

from collections.abc import Sequence
from pathlib import Path

from ..storage import write_text
from .task import Task

UNREVIEWED = "its checks may fail a right answer; review them, and remove the tag unreviewed from its task.toml"


def marker(folder: Path) -> Path:
    return folder.parent / f"{folder.name[:240]}.rejected"


def why_rejected(task: Task) -> str:
    """Earlier releases tagged the tasks whose checks only repeated a log's bytes."""
    if (file := marker(task.path)).is_file():
        return f"{file.read_text('utf-8-sig', 'replace').strip()[:300] or 'it is rejected'}; to undo, delete {file}"
    return UNREVIEWED if "unreviewed" in task.tags and (task.path / "tests/describe.sh").exists() else ""


def reject(task: Task, others: Sequence[Task], reason: str) -> list[Task]:
    """Also rejects its copies among the `others`, and its descendants, which have its faults. Returns them all."""
    copies = (other for other in others if other.path.name == task.path.name and other.path != task.path)
    same = [task, *(other for other in copies if other.key == task.key)]
    rejected = list(same)
    for other in sorted(others, key=lambda other: other.generation):
        if other.lineage == task.lineage and other.parent in [each.name for each in rejected]:
            rejected.append(other)
    for each in rejected:
        write_text(marker(each.path), f"{reason}\n" if each in same else f"its ancestor {task.name} is rejected\n")
    return rejected
