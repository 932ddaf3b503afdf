"""Gets an image into a builder: from the store, by a pull, or by a build. Each is made once, and named by content."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ....configs.sandbox import SandboxConfig
from ...digests import digest, digest_file
from ...tasks.dockerfile import ARCHITECTURE, replace_bases, usual_workdir, without_heredocs
from ...tasks.expansion import NeedsBuilder
from ...tasks.plan import ignore_file, read_plan
from ...tasks.task import Dockerfile
from ..engines import Engine
from ..variables import expand
from .builders import Builder, DockerBuilder
from .failures import PASSING_FAULTS, Failures
from .installs import CACHE, Installs
from .packages import Packages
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
        self._builder, self._config, self._store, self._failures = builder, config, Store(config), Failures(config)
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._made: dict[str, Built] = {}

    def obtain(self, source: Source, timeout_s: float) -> Built:
        return self._once(source.key, lambda: self._make(source, timeout_s))

    def to_store(self, built: Built) -> Image:
        with tempfile.TemporaryDirectory() as folder:
            self._builder.save(built.tag, archive := Path(folder, "image.tar"))
            image = self._store.import_archive(archive, built.bases)
        if not self._builder.config(built.tag).get("Volumes"):  # so that this builder need never load it
            self._builder.tag(built.tag, f"termrise:{image.key}")
        return image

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
                with self._store.lock(f"make {key}"):
                    self._made[key] = make()
            return self._made[key]

    def _make(self, source: Source, timeout_s: float) -> Built:
        image = self._store.find(source)
        if image and not image.under:
            return self.from_store(image)
        with self._failures.remembering(source, timeout_s):
            if image and image.under and source.dockerfile:
                return self._own_lines(self.from_store(image.under), source.dockerfile, timeout_s)
            if source.installs:
                base = self.obtain(replace(source, installs=None), timeout_s)
                return self._with_cache(base, source.installs)
            if source.name and source.steps:
                return self._last_step(source.name, source.steps, timeout_s)
            if source.name:
                try:
                    return self._named(source.name)
                except ImageError:
                    if source.dockerfile is None:
                        raise
            assert source.dockerfile
            return self._built(source.dockerfile, timeout_s)

    def _named(self, name: str) -> Built:
        try:
            base = self._base(name)
        except ImageError:
            if not (image := self._store.find(Source(name, None))):
                raise
            base = self.from_store(image)
        if self._builder.config(base.tag).get("OnBuild"):  # any build on it would use up its triggers
            return base
        return self._in_usual_workdir(self._with_certificates(base), name)  # a stored image may later get a network

    def _base(self, name: str) -> Built:
        local = local_name(name, self._config.images)

        def get() -> Built:
            if is_archive(local):
                return self.from_store(self._store.import_archive(Path(local).expanduser(), {}))
            if not self._builder.identify(local):
                try:
                    self._builder.pull(local)
                except ImageError as error:
                    fix = "map it to a local image or an archive in sandbox.images"
                    raise ImageError(f"the image {local} is not here and cannot be pulled ({error}); {fix}") from error
            return Built(local, {})

        return Built(self._once(f"base {local}", get).tag, {name: local})

    def _in_usual_workdir(self, base: Built, name: str) -> Built:
        if (workdir := usual_workdir(name)) and base.bases.get(name, name) != name:
            return self._on(base, f"FROM previous\nWORKDIR {workdir}\n", _FETCH_TIMEOUT_S)
        return base

    def _after(self, name: str, steps: tuple[str, ...], timeout_s: float) -> Built:
        return self.obtain(Source(name, None, None, steps), timeout_s) if steps else self._named(name)

    def _last_step(self, name: str, steps: tuple[str, ...], timeout_s: float) -> Built:
        """Each step is an image of its own, so that tasks which begin alike wait for one build of it."""
        previous = self._after(name, steps[:-1], timeout_s)
        if self._builder.config(previous.tag).get("OnBuild"):  # its triggers may read the task's files
            raise NeedsBuilder
        with _failing_as("the build failed"):
            return self._on(previous, steps[-1], timeout_s)

    def _built(self, dockerfile: Dockerfile, timeout_s: float) -> Built:
        if not (plan := read_plan(dockerfile)).obstacle:
            with suppress(NeedsBuilder):
                return self._own_lines(self._after(plan.base, plan.steps, timeout_s), dockerfile, timeout_s)
        return self._from_file(dockerfile, dockerfile.text, timeout_s)

    def _own_lines(self, previous: Built, dockerfile: Dockerfile, timeout_s: float) -> Built:
        plan = read_plan(dockerfile)
        if not plan.steps and not self._builder.config(previous.tag).get("OnBuild"):
            previous = self._in_usual_workdir(previous, plan.base)
        return self._from_file(dockerfile, plan.own_text, timeout_s, previous)

    def _from_file(self, dockerfile: Dockerfile, text: str, timeout_s: float, previous: Built | None = None) -> Built:
        """Builds `text` in the Dockerfile's context, on the images that it names. `previous` goes by that name."""
        used: list[Built] = []

        def local(name: str) -> str:
            used.append(previous if previous and name == "previous" else self._named(name))
            return used[-1].tag

        def fill(folder: Path) -> Dockerfile:
            if ignored := ignore_file(dockerfile):
                shutil.copyfile(ignored, folder / "Dockerfile.dockerignore")
            return replace(dockerfile, arguments=arguments)

        arguments = expand(dockerfile.arguments, self._config.pass_env)
        text = replace_bases(text, arguments, local)
        key = digest(dockerfile.key, sorted(arguments.items()), [self._builder.identify(base.tag) for base in used])
        with _failing_as("the build failed"):
            tag = self._build(key, text, fill, timeout_s)
        return Built(tag, {name: local for base in used for name, local in base.bases.items()})

    def _on(self, base: Built, text: str, timeout_s: float) -> Built:
        """Builds a Dockerfile that starts from `previous` and reads no files."""
        key, text = digest(self._builder.identify(base.tag), text), replace_bases(text, {}, lambda _: base.tag)
        return replace(base, tag=self._build(key, text, lambda folder: Dockerfile(folder, folder), timeout_s))

    def _with_certificates(self, base: Built) -> Built:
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

    def _with_cache(self, base: Built, wanted: Installs | Packages) -> Built:
        def fill(folder: Path) -> Dockerfile:
            wanted.write(folder / "cache")
            (folder / "cache/passing.txt").write_text(f"{PASSING_FAULTS}\n")
            if isinstance(wanted, Installs) and wanted.uv is not None:
                _download_uv(wanted.uv, folder / "cache/bin")
            return Dockerfile(folder, folder)

        trusting = self._with_certificates(base)
        text = f'FROM {trusting.tag}\nUSER root\nCOPY cache {CACHE}\nRUN ["bash", "{CACHE}/fetch.sh"]\n'
        if isinstance(wanted, Packages):  # the agent gets nothing but what the script puts aside
            text += f"FROM {base.tag}\nCOPY --from=0 /offline/ /\n"
        key = digest(self._builder.identify(base.tag), wanted.key)
        whose = "reference solution" if isinstance(wanted, Packages) else "verifier"
        with _failing_as(f"what the {whose} installs cannot be fetched"):
            return replace(base, tag=self._build(key, text, fill, _FETCH_TIMEOUT_S))

    def _build(self, key: str, text: str, fill: Callable[[Path], Dockerfile], timeout_s: float) -> str:
        """`fill` gets an empty folder, and returns the context to build `text` in."""

        def build() -> Built:
            if not self._builder.identify(tag := f"termrise:{key}"):
                with tempfile.TemporaryDirectory() as folder:
                    (path := Path(folder, "Dockerfile")).write_text(without_heredocs(text), encoding="utf-8")
                    dockerfile = replace(fill(Path(folder)), path=path)
                    self._builder.build(dockerfile, tag, self._config.network.build, timeout_s)
            return Built(tag, {})

        return self._once(f"build {key}", build).tag


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{what}: {error}", error.kept_s) from error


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


_on_engines: dict[tuple[Engine, str], Images] = {}


def images_on(engine: Engine, config: SandboxConfig) -> Images:
    key = engine, config.model_dump_json(include={"store", "images", "network", "pass_env"})
    return _on_engines.setdefault(key, Images(DockerBuilder(engine), config))
