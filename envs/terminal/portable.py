"""The host's tmux, with all that it loads, for an image that has none."""

import functools
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from ...configs.errors import SandboxError
from ..runtime import scratch

_FOLDER = "/tmp/.terminal"
_LOCALE = Path("/usr/lib/locale/C.utf8/LC_CTYPE")  # tmux refuses to start without a UTF-8 one
COMMAND = f"env LOCPATH={_FOLDER} {_FOLDER}/loader --library-path {_FOLDER} {_FOLDER}/tmux"


@functools.cache
def archive() -> Path:
    program = shutil.which("tmux") if sys.platform == "linux" else None
    if not program:
        raise SandboxError("a terminal needs tmux; add it to the task's image, or install it on this Linux host")
    libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    members = {"tmux": Path(program), **({"C.utf8/LC_CTYPE": _LOCALE} if _LOCALE.exists() else {})}
    for name, path in re.findall(r"(?:(\S+) => )?(/\S+) \(0x", libraries):
        members["loader" if Path(path).name.startswith("ld-") else name] = Path(path)
    with tarfile.open(target := scratch.new_folder() / "tmux.tar", "w", dereference=True) as tar:
        for name, source in members.items():
            tar.add(
                source, f"{_FOLDER}/{name}", filter=lambda member: member.replace(mode=0o755, uid=0, gid=0, deep=False)
            )
    return target
