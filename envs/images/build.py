"""Gets an image into a builder: from the store, by a pull, or by a build. Each is made once, and named by content."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ...configs.sandbox import Sandbox as SandboxConfig
from ..digests import digest, digest_file
from ..sandbox.variables import expand
from ..tasks.dockerfile import ARCHITECTURE, with_bases
from ..tasks.task import Dockerfile
from .builders import Builder
from .installs import CACHE, CACHE_FILES, Installs
from .source import ImageError, Source, is_archive, local_name
from .store import Image, Store

_CERTIFICATES = "/etc/termrise-certificates.pem"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_FETCH_TIMEOUT_S = 3600.0


@dataclass(frozen=True)
class Built:
    tag: str
    bases: dict[str, str]


class Images:
    def __init__(self, builder: Builder, config: SandboxConfig) -> None:
        self._builder, self._config, self._store = builder, config, Store(config)
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._made: dict[str, Built] = {}

    def obtain(self, source: Source, timeout_s: float) -> Built:
        return self._once(source.key, lambda: self._make(source, timeout_s))

    def to_store(self, built: Built) -> Image:
        with tempfile.TemporaryDirectory() as folder:
            self._builder.save(built.tag, archive := Path(folder, "image.tar"))
            return self._store.take_in(archive, built.bases)

    def from_store(self, image: Image) -> Built:
        if not self._builder.identify(tag := f"termrise:{image.key}"):
            with tempfile.TemporaryDirectory() as folder:
                self._store.write_archive(image, tag, archive := Path(folder, "image.tar"))
                self._builder.load(archive)
        return Built(tag, dict(image.bases))

    def without_volumes(self, built: Built) -> Built:
        """Docker does not list what changes in a volume, and the store drops an image's volumes."""
        return self._once(f"plain {built.tag}", lambda: self.from_store(self.to_store(built)))

    def _once(self, key: str, make: Callable[[], Built]) -> Built:
        with self._locks[key]:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def _make(self, source: Source, timeout_s: float) -> Built:
        if image := self._store.find(source):
            return self.from_store(image)
        if source.installs:
            return self._with_cache(self.obtain(replace(source, installs=None), timeout_s), source.installs)
        if source.name:
            try:
                return self._trusting(self._base(source.name))  # a stored image may later get a network
            except ImageError:
                if source.dockerfile is None:
                    raise
        assert source.dockerfile
        return self._built(source.dockerfile, timeout_s)

    def _base(self, name: str) -> Built:
        local = local_name(name, self._config.images)

        def get() -> Built:
            if is_archive(local):
                return self.from_store(self._store.take_in(Path(local).expanduser(), {}))
            if not self._builder.identify(local):
                try:
                    self._builder.pull(local)
                except ImageError as error:
                    fix = "map it to a local image or an archive in sandbox.images"
                    raise ImageError(f"the image {local} is not here and cannot be pulled ({error}); {fix}") from error
            return Built(local, {})

        return Built(self._once(f"base {local}", get).tag, {name: local})

    def _built(self, dockerfile: Dockerfile, timeout_s: float) -> Built:
        bases: dict[str, str] = {}
        ids = []

        def local(name: str) -> str:
            base = self._trusting(self._base(name))
            if "/t-bench/" in name and base.bases[name] != name:
                # Terminal-Bench's own bases start in /app, and its tests refuse to run at the root.
                text, key = f"FROM {base.tag}\nWORKDIR /app\n", digest(self._builder.identify(base.tag), "/app")
                base = replace(base, tag=self._build(key, text, lambda folder: Dockerfile(folder, folder), timeout_s))
            bases.update(base.bases)
            ids.append(self._builder.identify(base.tag))
            return base.tag

        dockerfile = replace(dockerfile, arguments=expand(dockerfile.arguments, self._config.pass_env))
        text = with_bases(dockerfile, local)
        try:
            return Built(self._build(digest(dockerfile.key, ids), text, lambda _: dockerfile, timeout_s), bases)
        except ImageError as error:
            raise ImageError(f"{dockerfile.path}: the build failed: {error}") from error

    def _trusting(self, base: Built) -> Built:
        """Behind a proxy that re-signs TLS, downloads work only with the certificates that the host is set to use."""
        bundle = Path(os.environ.get("SSL_CERT_FILE", ""))
        if not bundle.is_file():
            return base
        variables = " ".join(f"{name}={_CERTIFICATES}" for name in (*_CERTIFICATE_VARIABLES, "NODE_EXTRA_CA_CERTS"))
        text = f"FROM {base.tag}\nCOPY certificates {_CERTIFICATES}\nENV {variables}\n"

        def fill(folder: Path) -> Dockerfile:
            shutil.copyfile(bundle, folder / "certificates")
            (folder / "certificates").chmod(0o644)
            return Dockerfile(folder, folder)

        key = digest(self._builder.identify(base.tag), digest_file(bundle))
        return replace(base, tag=self._build(key, text, fill, _FETCH_TIMEOUT_S))

    def _with_cache(self, base: Built, installs: Installs) -> Built:
        def fill(folder: Path) -> Dockerfile:
            cache = shutil.copytree(CACHE_FILES, folder / "cache")
            (cache / "debian.txt").write_text("".join(f"{name}\n" for name in installs.debian))
            (cache / "commands.sh").write_text("\n".join(installs.commands) + "\n")
            if installs.uv is not None:
                _download_uv(installs.uv, cache / "bin")
            return Dockerfile(folder, folder)

        text = f'FROM {self._trusting(base).tag}\nUSER root\nCOPY cache {CACHE}\nRUN ["bash", "{CACHE}/fetch.sh"]\n'
        key = digest(self._builder.identify(base.tag), installs.key)
        try:
            return replace(base, tag=self._build(key, text, fill, _FETCH_TIMEOUT_S))
        except ImageError as error:
            raise ImageError(f"what the verifier installs cannot be fetched: {error}") from error

    def _build(self, key: str, text: str, fill: Callable[[Path], Dockerfile], timeout_s: float) -> str:
        """`fill` gets an empty folder, and returns the context to build `text` in."""

        def build() -> Built:
            if not self._builder.identify(tag := f"termrise:{key}"):
                with tempfile.TemporaryDirectory() as folder:
                    (path := Path(folder, "Dockerfile")).write_text(text, encoding="utf-8")
                    dockerfile = replace(fill(Path(folder)), path=path)
                    self._builder.build(dockerfile, tag, self._config.network.build, timeout_s)
            return Built(tag, {})

        return self._once(f"build {key}", build).tag


def _download_uv(version: str, folder: Path) -> None:
    """From its wheel, which the host's pip can fetch through any mirror. The musl build runs in every image."""
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(ARCHITECTURE, ARCHITECTURE)
    with tempfile.TemporaryDirectory() as wheels:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "-d", wheels]
        command += [f"--platform=musllinux_1_1_{machine}", f"uv=={version}" if version else "uv"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise ImageError(f"pip cannot download uv {version}: {result.stderr.strip()[-300:]}")
        folder.mkdir()
        with zipfile.ZipFile(next(Path(wheels).glob("*.whl"))) as wheel:
            for name in (name for name in wheel.namelist() if "/scripts/uv" in name):
                (program := folder / Path(name).name).write_bytes(wheel.read(name))
                program.chmod(0o755)
