"""What a stored image has at a path, found without unpacking it."""

import functools
import json
import posixpath
import tarfile
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...paths import absolute
from ...tasks.layout import FILE, FOLDER

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"


def look(layers: Sequence[Path], path: str) -> str | None:
    """FOLDER, FILE, a link's target, or None. `layers` are archives, the lowest first."""
    parts = path.split("/")[1:]
    above = ["/" + "/".join(parts[:count]) for count in range(len(parts))]
    removals = [posixpath.join(folder, WHITEOUT + name) for folder, name in zip(above, parts, strict=True)]
    removals += [posixpath.join(folder, OPAQUE) for folder in above]
    for listing in map(_listing, reversed(layers)):
        if path in listing:
            return listing[path]
        if any(name in listing for name in removals) or any(listing.get(folder, FOLDER) != FOLDER for folder in above):
            break
    return None


@functools.lru_cache(maxsize=64)
def _listing(layer: Path) -> dict[str, str]:
    """Reading a large layer's names takes seconds, so they are kept beside it."""
    kept = layer.with_suffix(".json")
    with suppress(OSError, ValueError):
        return dict(json.loads(kept.read_bytes()))
    listing = {"/": FOLDER}
    with tarfile.open(layer, "r:") as tar:
        for member in tar:
            link = "/." if member.linkname == FOLDER else member.linkname
            listing[path := absolute("/", member.name)] = link if member.issym() else FOLDER if member.isdir() else FILE
            while (path := posixpath.dirname(path)) not in listing:
                listing[path] = FOLDER
    with suppress(OSError):  # a store may be read-only
        (draft := kept.with_name(f".{uuid.uuid4().hex}")).write_text(json.dumps(listing))
        draft.replace(kept)
    return listing
