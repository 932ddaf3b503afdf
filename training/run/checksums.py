"""Checksums, by which a damaged folder of weights is told from a whole one."""

import os
import zlib
from pathlib import Path

from ...configs.errors import UserError
from ...envs.storage import NewerFormat
from ..ranks import Ranks
from .records import Checksums

CHECKSUMS = "checksums.json"


def write_checksums(folder: Path, pattern: str, ranks: Ranks) -> None:
    """Covers the files that match, and sees all onto the disk. All ranks call it, and share the reading."""
    names = ranks.on_main_process(
        lambda: sorted(str(p.relative_to(folder)) for p in folder.rglob(pattern) if p.is_file())
    )
    for path in filter(Path.is_file, folder.rglob("*")) if ranks.rank == ranks.local_main_rank else ():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    own = {name: checksum_of(folder / name) for name in names[ranks.rank :: ranks.size]}
    checksums = {name: checksum for share in ranks.gather(own) for name, checksum in share.items()}
    ranks.on_main_process(lambda: Checksums(crc32=checksums).write(folder / CHECKSUMS))


def find_damage(folder: Path, ranks: Ranks) -> str:
    """What is wrong with a folder that has checksums, or nothing. All ranks call it."""
    return next(filter(None, ranks.gather(_own_damage(folder, ranks))), "")


def _own_damage(folder: Path, ranks: Ranks) -> str:
    try:
        for name, checksum in sorted(Checksums.read(folder / CHECKSUMS).crc32.items())[ranks.rank :: ranks.size]:
            if checksum_of(folder / name) != checksum:
                return f"{folder / name} is not as it was written"
    except NewerFormat:
        raise
    except FileNotFoundError as error:
        return f"{error.filename} is missing"
    except UserError:
        return f"{folder / CHECKSUMS} is missing or damaged"
    return ""


def checksum_of(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum
