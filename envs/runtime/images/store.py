"""The store: prepared images as plain files, which can be copied to a node that has no network."""

import bz2
import functools
import gzip
import io
import json
import lzma
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from ....configs.sandbox import SandboxConfig
from ...digests import digest, digest_file
from ...storage import read_record, write_record
from ...tasks.dockerfile import ARCHITECTURE, DEFAULT_PATH, usual_workdir
from ...tasks.expansion import NeedsBuilder
from ...tasks.layout import BaseImage, lay_out
from ...tasks.plan import read_plan
from ...tasks.task import Copy, Dockerfile, Layout
from .contents import look
from .source import ImageError, ImageSettings, Source, is_root, local_name

_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"\xfd7zXZ": lzma, b"BZh9": bz2}
_MAX_LAID_BYTES = 32 << 20  # laid files are copied for every episode, so larger ones are better in a layer


def store_folder(config: SandboxConfig) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(config.store or os.environ.get("TERMRISE_STORE") or cache / "termrise").expanduser().absolute()


@dataclass(frozen=True)
class Image:
    """`description` is an OCI image configuration. `bases` has what stood in for each base image."""

    description: dict[str, Any]
    bases: Mapping[str, str]
    under: "Image | None" = None
    """The shared image whose layers these are, if a task's own lines are laid on one."""
    copies: tuple[Copy, ...] = ()
    """The files of those lines."""

    @property
    def key(self) -> str:
        return digest(json.dumps(self.description, sort_keys=True))

    @property
    def layers(self) -> list[str]:
        return [Path(name.removeprefix("sha256:")).name for name in self.description["rootfs"]["diff_ids"]]

    @property
    def settings(self) -> ImageSettings:
        return replace(ImageSettings.read(self.description["config"]), copies=self.copies)

    def with_settings(self, env: Mapping[str, str], workdir: str | None) -> "Image":
        config = self.description["config"] | {"WorkingDir": workdir or self.settings.workdir}
        config["Env"] = [f"{name}={value}" for name, value in {**self.settings.env, **env}.items()]
        return replace(self, description=self.description | {"config": config})


class Store:
    """Layers are kept once, whichever images share them."""

    def __init__(self, config: SandboxConfig) -> None:
        self.folder, self._images, self.max_unpacked = store_folder(config), config.images, config.max_unpacked

    def find(self, source: Source) -> Image | None:
        """The image as it was built whole, or else a shared one with the task's own lines laid on it."""
        if (image := self._read(source)) or not (shared := source.shared):
            return image
        if source.installs and self._read(replace(source, installs=None)):
            return None  # the task's images must all hold its files, or none of them
        if not (image := self._read(shared)) or not (base := self._read(replace(shared, installs=None))):
            return None
        layers = tuple(map(self.layer, base.layers))
        try:
            layout = _layout_on(source.dockerfile, layers, json.dumps(base.description["config"]))
        except (OSError, tarfile.TarError):  # preparing the task again replaces a missing layer
            return None
        if layout is None:
            return None
        return replace(image.with_settings(layout.env, layout.workdir), under=image, copies=layout.copies)

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Among all threads and processes that may write to the store."""
        with suppress(OSError):
            (path := self.folder / "locks" / digest(name)).parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            return FileLock(path)
        return nullcontext()

    def keep(self, source: Source, image: Image) -> None:
        write_record(self._record(source), {"description": image.description, "bases": image.bases, "shared": True})

    def claim(self, source: Source, name: str) -> None:
        """Notes that the image was prepared for what has this name."""
        if not self.is_claimed(source, name):
            (path := self.folder / "claims" / name).parent.mkdir(exist_ok=True)
            path.touch()

    def is_claimed(self, source: Source, name: str) -> bool:
        """Whether it was, and is not merely there because of other tasks. Records of older stores do not say."""
        if (self.folder / "claims" / name).exists():
            return True
        path = next((path for part in (source, source.shared) if part and (path := self._record(part)).exists()), None)
        return path is not None and "shared" not in read_record(path)

    def forget(self, source: Source) -> None:
        self._record(source).unlink(missing_ok=True)

    def layer(self, name: str) -> Path:
        return self.folder / "layers" / f"{name}.tar"

    def import_archive(self, archive: Path, bases: Mapping[str, str]) -> Image:
        """Keeps the layers of a `docker save` or OCI archive, or of a root file system's."""
        try:
            with tarfile.open(archive) as tar:
                description, names = _describe(tar)
                known = Image(description, {}).layers
                layers = [
                    layer if self.layer(layer).exists() else self._add_layer(_member(tar, name))
                    for layer, name in zip(known, names, strict=True)
                ]
            if not names:
                with archive.open("rb") as file:
                    layers = [self._add_layer(file)]
        except FileNotFoundError as error:
            raise ImageError(f"{error.filename}: no such file; correct sandbox.images") from error
        except (tarfile.TarError, EOFError, KeyError, IndexError, TypeError, ValueError, zlib.error) as error:
            raise ImageError(f"{archive}: not a whole image archive; make one with `docker save`") from error
        description["rootfs"] = {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]}
        description.setdefault("config", {}).pop("Volumes", None)  # they would hide the agent's changes from us
        return Image(description, bases)

    def write_archive(self, image: Image, tag: str, archive: Path) -> None:
        manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": [f"{name}.tar" for name in image.layers]}]
        with tarfile.open(archive, "w", dereference=True) as tar:
            for name, content in (("manifest.json", manifest), ("config.json", image.description)):
                member, data = tarfile.TarInfo(name), json.dumps(content).encode()
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
            for name in dict.fromkeys(image.layers):
                tar.add(self.whole_layer(name), f"{name}.tar")

    def whole_layer(self, name: str) -> Path:
        if not self.layer(name).is_file():
            raise ImageError(f"{self.layer(name)}: is missing; copy the whole store, or prepare the tasks again")
        return self.layer(name)

    def _read(self, source: Source) -> Image | None:
        """None also if `sandbox.images` now names another base than the image was made from."""
        if not (path := self._record(source)).exists():
            return None
        record = read_record(path)
        if any(local_name(name, self._images) not in (name, used) for name, used in record["bases"].items()):
            return None
        image, name = Image(record["description"], record["bases"]), source.name or ""
        workdir = usual_workdir(name) if image.bases.get(name, name) != name and not source.steps else None
        return image.with_settings({}, workdir) if workdir not in (None, image.settings.workdir) else image

    def _record(self, source: Source) -> Path:
        return self.folder / "images" / f"{source.key}.json"

    def _add_layer(self, file: IO[bytes]) -> str:
        start = file.read(5)
        file.seek(0)
        if start.startswith(b"\x28\xb5\x2f\xfd"):
            raise ImageError("the image's layers are compressed with zstd; load it, and save it with `docker save`")
        file = next((module.open(file) for magic, module in _COMPRESSED.items() if start.startswith(magic)), file)
        (folder := self.folder / "layers").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
            with open(draft := Path(drafts, "layer"), "wb") as written:
                shutil.copyfileobj(file, written)
            draft.replace(self.layer(name := digest_file(draft)))
        return name


@functools.lru_cache(maxsize=1024)
def _layout_on(dockerfile: Dockerfile, layers: tuple[Path, ...], config_json: str) -> Layout | None:
    """What the Dockerfile's own lines do to an image. None if they need a builder."""
    settings = ImageSettings.read(config := json.loads(config_json))
    shell = Path((config.get("Shell") or ["sh"])[0]).name
    if config.get("OnBuild") or shell not in ("sh", "bash") or not is_root(settings.user):
        return None
    plan, variables = read_plan(dockerfile), {"PATH": DEFAULT_PATH, **settings.env}
    try:
        layout = lay_out(plan, BaseImage(functools.partial(look, layers), variables.get, settings.workdir))
    except (NeedsBuilder, ValueError):
        return None
    size = sum(path.lstat().st_size for copy in layout.copies for path in copy.members)
    return None if plan.steps and size > _MAX_LAID_BYTES else layout  # without steps, there may be no builder


def _describe(tar: tarfile.TarFile) -> tuple[dict[str, Any], list[str]]:
    """The image's configuration and its layers' names. A root file system has no such names."""

    def blob(descriptor: dict[str, str]) -> str:
        return f"blobs/{descriptor['digest'].replace(':', '/')}"

    names = {name.removeprefix("./") for name in tar.getnames()}
    if "manifest.json" in names:
        manifest = json.load(_member(tar, "manifest.json"))[0]
        return json.load(_member(tar, manifest["Config"])), manifest["Layers"]
    if "oci-layout" in names:
        manifest = json.load(_member(tar, "index.json"))
        while "manifests" in manifest:
            choices = manifest["manifests"]
            ours = [item for item in choices if item.get("platform", {}).get("architecture") == ARCHITECTURE]
            manifest = json.load(_member(tar, blob((ours or choices)[0])))
        return json.load(_member(tar, blob(manifest["config"]))), list(map(blob, manifest["layers"]))
    if not any(name.partition("/")[0] in ("bin", "usr") for name in names):
        raise ValueError
    config = {"Env": [f"PATH={DEFAULT_PATH}"]}
    history = [{"created": "1970-01-01T00:00:00Z"}]  # Buildah wants an entry for each layer
    described = {"architecture": ARCHITECTURE, "os": "linux", "config": config, "history": history}
    return described | {"rootfs": {"diff_ids": []}}, []


def _member(tar: tarfile.TarFile, name: str) -> IO[bytes]:
    file = tar.extractfile(name if name in tar.getnames() else f"./{name}")
    if file is None:
        raise KeyError(name)
    return file
