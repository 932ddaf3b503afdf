"""The choices that shape a reconstruction. docs/how-to/reconstruction.md explains each."""

from dataclasses import dataclass
from typing import Literal, get_args

Mode = Literal["intent", "single", "cross", "rounds"]
MODES: tuple[Mode, ...] = get_args(Mode)


@dataclass(frozen=True)
class Options:
    replay_only: bool = False
    modes: tuple[Mode, ...] = MODES
    min_files: int = 0
    min_lines: int = 0
    min_fidelity: float = 0.9
    install: bool = False
    seed: int = 0
