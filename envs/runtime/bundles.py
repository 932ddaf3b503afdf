"""Installs a harness once, as an archive in the store. Sandboxes mount what is in it, read-only."""

import functools
import io
import logging
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import nullcontext
from pathlib import Path

from ...configs.errors import UserError
from ...configs.harness import HarnessConfig
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ..digests import digest, digest_tree
from . import portable
from .images.store import Store, store_folder

MOUNT = "/dev/.harness"  # under /dev, so that it is among neither the task's files nor the agent's changes
LAST_MEMBER = ".complete"
_NOT_NEEDED = ("site-packages", "dist-packages", "test", "idlelib", "ensurepip", "config-")
_START = "#!/bin/sh\nexec"
_log = logging.getLogger(__name__)


def install_harnesses(recipe: Recipe) -> None:
    """Every run starts with this, and then keeps its harnesses' files as they are now."""
    _contents.cache_clear()
    for harness in recipe.all_harnesses:
        if harness.needs_installing:
            if recipe.sandbox.kind not in ("auto", "bubblewrap", "docker"):
                raise UserError(
                    f"rollout.harness: the {recipe.sandbox.kind} sandbox cannot mount {harness.name}; install it in "
                    "the tasks' images and give only its command, or set sandbox.kind to docker"
                )
            install_bundle(harness, recipe.sandbox)


def install_bundle(harness: HarnessConfig, config: SandboxConfig) -> Path:
    """The archive. It is made only if the store lacks it."""
    packages, sources = harness.packages, tuple(Path(name).expanduser().absolute() for name in harness.files)
    archive = store_folder(config) / "harnesses" / f"{digest(packages, _contents(sources))}.tar"
    with nullcontext() if archive.exists() else Store(config).lock(archive.name):
        if not archive.exists():
            archive.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(draft := archive.with_suffix(".partial"), "w") as tar:
                for source in sources:
                    tar.add(source.resolve(), source.name, filter=_readable)
                if packages:
                    _add_packages(packages, tar)
                _add_text(tar, LAST_MEMBER, "")
            draft.rename(archive)
    return archive


@functools.cache
def _contents(sources: tuple[Path, ...]) -> list[tuple[str, str]]:
    """Read once a run, so that an edit during the run does not change its harness."""
    for source in sources:
        if not source.exists():
            raise UserError(f"rollout.harness.files: {source} does not exist; correct the path")
        if [other.name for other in sources].count(source.name) > 1:
            raise UserError(f"rollout.harness.files: two are named {source.name}; rename one, or give their folders")
    return [(source.name, digest_tree(source)) for source in sources]


def _add_packages(packages: tuple[str, ...], tar: tarfile.TarFile) -> None:
    """With the host's Python and all that they load, since a task's image may have another Python or none."""
    _log.info("installing %s for the harness", ", ".join(packages))
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--target", folder, "--"]
        if (result := subprocess.run([*pip, *packages], capture_output=True, text=True)).returncode:
            raise UserError(f"rollout.harness.packages: pip cannot install them: {result.stderr.strip()[-500:]}")
        tar.add(folder, "packages", filter=_readable)
        compiled = [python, *library.glob("lib-dynload/*.so"), *Path(folder).rglob("*.so*")]
        for name, path in portable.libraries(compiled).items():
            if not path.is_relative_to(folder):
                tar.add(path.resolve(), f"python/{name}", filter=_readable)
        start = f"{_START} {portable.through_loader(f'{MOUNT}/python', f'{MOUNT}/python/python')}"
        _add_text(tar, "bin/python", f'{start} "$@"\n')
        for script in filter(Path.is_file, Path(folder).glob("bin/*")):
            inside = shlex.quote(f"{MOUNT}/packages/bin/{script.name}")
            is_python = script.read_bytes().startswith((b"#!" + sys.executable.encode(), b"#!/bin/sh\n'''exec'"))
            _add_text(tar, f"bin/{script.name}", f'{start if is_python else _START} {inside} "$@"\n')
    tar.add(python, "python/python", filter=_readable)
    # This file fixes the import path, and makes Python deaf to the task's variables.
    _add_text(tar, "python/python._pth", "library\nlibrary/lib-dynload\n../packages\nimport site\n")
    for entry in library.iterdir():
        if not entry.name.startswith(_NOT_NEEDED) and entry.name != "sitecustomize.py":
            tar.add(entry.resolve(), f"python/library/{entry.name}", filter=_readable)


def _readable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """For whichever user the agent is."""
    member.mode, member.uid, member.gid = 0o755 if member.isdir() or member.mode & 0o100 else 0o644, 0, 0
    return None if member.name.endswith((".opt-1.pyc", ".opt-2.pyc")) else member


def _add_text(tar: tarfile.TarFile, name: str, text: str) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(text.encode()), 0o755
    tar.addfile(member, io.BytesIO(text.encode()))
