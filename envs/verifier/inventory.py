"""What a verifier has before any agent acts, which is what an agent could replace or shadow."""

import re
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from ...configs.errors import SandboxError

SCRIPT = (Path(__file__).parent / "inventory.sh").read_text()


class Inventory(BaseModel):
    model_config = ConfigDict(frozen=True)

    programs: frozenset[str]
    libraries: frozenset[str]
    stdlibs: frozenset[str]
    packages: frozenset[str]
    """Those that the image's own Pythons have."""
    modules: frozenset[str]
    """Those, and the ones that the verifier installs."""
    links: dict[str, str]
    """Links to folders, near the root."""


def module_name(entry: str) -> str:
    """For an entry of site-packages, such as `numpy`, `numpy-2.0.dist-info` or `six.py`."""
    return re.split(r"[.-]", entry)[0].lower()


def read_inventory(output: str) -> Inventory:
    found = defaultdict(set)
    for line in output.split("\n"):
        kind, _, name = line.partition(" ")
        found[kind].add(name)
    if "end" not in found:
        raise SandboxError(f"the verifier's programs cannot be listed: {output.strip()[-200:]}")
    packages = frozenset(map(module_name, found["package"])) - {"", "__pycache__"}
    return Inventory(
        programs=frozenset(found["program"]),
        libraries=frozenset(found["library"]),
        stdlibs=frozenset(found["stdlib"]),
        packages=packages,
        modules=packages | frozenset(map(module_name, found["module"])),
        links={path: target for path, _, target in (link.partition(" -> ") for link in found["link"])},
    )
