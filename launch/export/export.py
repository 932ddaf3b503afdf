"""`termrise export`: a run's model, trajectories or SFT data, for other tools."""

from pathlib import Path
from typing import Any

from .dataset import write_dataset
from .destination import exporting
from .model import write_model
from .source import StoredRun
from .trajectories import write_trajectories

WRITERS = {"model": write_model, "trajectories": write_trajectories, "sft": write_dataset}


def export(run: Path, out: Path, what: str, stage: str | None = None) -> dict[str, Any]:
    """Returns what the export's manifest says of it."""
    source = StoredRun(run)
    about: dict[str, Any] = {"what": what, "run": source.id, "stage": stage}
    with exporting(out, source.path, about) as folder:
        about |= WRITERS[what](source, stage, folder)
        about["skipped"] = source.skipped
    return about
