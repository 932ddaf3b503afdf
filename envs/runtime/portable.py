"""Programs of the host, with all that they load, so that they run in any image."""

import functools
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterable
from pathlib import Path

from ...configs.errors import SandboxError
from . import scratch

_LOCALE = Path("/usr/lib/locale/C.utf8/LC_CTYPE")  # tmux refuses to start without a UTF-8 one


def libraries(programs: Iterable[Path]) -> dict[str, Path]:
    """By the name under which each is asked for. The dynamic linker is named `loader`."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = re.findall(r"(?:(\S+) => )?(/.+) \(0x", listing)
    return {"loader" if Path(path).name.startswith("ld-") else name: Path(path) for name, path in found}


def through_loader(folder: str, program: str) -> str:
    """The command for a program whose `libraries` are in the folder."""
    return f"{folder}/loader --library-path {folder} {program}"


def command(name: str) -> str:
    """It works once the program's `archive` is unpacked."""
    return through_loader(f"/tmp/.{name}", f"/tmp/.{name}/{name}")


@functools.cache
def archive(name: str) -> Path:
    program = shutil.which(name) if sys.platform == "linux" else None
    if not program:
        raise SandboxError(f"it needs {name}; add that to the task's image, or install it on this Linux host")
    members = {name: Path(program), **({"C.utf8/LC_CTYPE": _LOCALE} if _LOCALE.exists() else {})}
    with tarfile.open(target := scratch.new_folder() / f"{name}.tar", "w", dereference=True) as tar:
        for inside, source in (members | libraries([Path(program)])).items():
            tar.add(source, f"/tmp/.{name}/{inside}", filter=lambda m: m.replace(mode=0o755, uid=0, gid=0, deep=False))
    return target
