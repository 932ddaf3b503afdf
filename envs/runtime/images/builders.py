"""The programs that pull and build images: a Docker engine, or Buildah or Podman without any daemon."""

import filecmp
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from ...tasks.dockerfile import PLATFORM_ARGUMENTS, parse
from ...tasks.plan import ignore_file
from ...tasks.task import Dockerfile
from ..engines import Engine
from .failures import TIMEOUT_KEPT_S, kept_s
from .source import ImageError

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CLEAN_UP_S = 30.0
_CAUSE = re.compile(r"error|^E: |fatal|not found|could not|failed|unable|no such", re.IGNORECASE)


class Builder(Protocol):
    def identify(self, name: str) -> str | None:
        """The image's id, if it is here."""

    def config(self, name: str) -> dict[str, Any]:
        """The image's settings, under Docker's names."""

    def tag(self, name: str, tag: str) -> None: ...

    def pull(self, name: str) -> None: ...

    def build(self, dockerfile: Dockerfile, tag: str, network: str, timeout_s: float) -> None: ...

    def load(self, archive: Path) -> None: ...

    def save(self, name: str, archive: Path) -> None: ...


class DockerBuilder:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._api = engine, engine.api

    def identify(self, name: str) -> str | None:
        from docker.errors import ImageNotFound

        with _docker_errors():
            try:
                return self._api.inspect_image(name)["Id"]
            except ImageNotFound:
                return None

    def config(self, name: str) -> dict[str, Any]:
        with _docker_errors():
            return self._api.inspect_image(name)["Config"] or {}

    def tag(self, name: str, tag: str) -> None:
        with _docker_errors():
            self._api.tag(name, *tag.split(":"))

    def pull(self, name: str) -> None:
        with _docker_errors():
            _follow(self._api.pull(name, stream=True, decode=True), None)

    def build(self, dockerfile: Dockerfile, tag: str, network: str, timeout_s: float) -> None:
        network = self._engine.network(network)
        if _needs_buildkit(dockerfile):
            env = {"DOCKER_BUILDKIT": "1"} | ({"DOCKER_HOST": self._engine.host} if self._engine.host else {})
            _run([_buildkit_client(), "build", *_options(dockerfile, tag, network)], timeout_s, env)
            return
        with _docker_errors():
            events = self._api.build(
                str(dockerfile.context),
                tag,
                dockerfile=str(dockerfile.path),
                buildargs=PLATFORM_ARGUMENTS | _arguments(dockerfile),  # only BuildKit knows those by itself
                target=dockerfile.target,
                network_mode=network,
                timeout=timeout_s,
                rm=True,
                forcerm=True,
                decode=True,
            )
            _follow(events, timeout_s)

    def load(self, archive: Path) -> None:
        with _docker_errors(), archive.open("rb") as file:
            _follow(self._api.load_image(file), None)

    def save(self, name: str, archive: Path) -> None:
        with _docker_errors(), archive.open("wb") as file:
            file.writelines(self._engine.patient_api.get_image(name))


class DaemonlessBuilder:
    def __init__(self, program: str) -> None:
        self._program = program

    def identify(self, name: str) -> str | None:
        image = self._inspect(name)
        return image.get("Id") or image.get("FromImageID")

    def config(self, name: str) -> dict[str, Any]:
        image = self._inspect(name)
        return image.get("Docker", {}).get("config") or image.get("Config") or {}

    def tag(self, name: str, tag: str) -> None:
        _run([self._program, "tag", "--", name, tag], None)

    def pull(self, name: str) -> None:
        first, slash, _ = name.partition("/")
        has_registry = slash and ("." in first or ":" in first or first == "localhost")
        _run([self._program, "pull", "--", name if has_registry else f"docker.io/{name}"], None)

    def build(self, dockerfile: Dockerfile, tag: str, network: str, timeout_s: float) -> None:
        # Without root, a network of the build's own needs further programs.
        options = _options(dockerfile, tag, "host" if network == "default" else network)
        # Docker does not read a .containerignore, and without --force-rm a failed step stays mounted.
        options = [f"--ignorefile={ignore_file(dockerfile) or os.devnull}", "--force-rm", *options]
        _run([self._program, "build", "--layers", "--format=docker", *options], timeout_s)

    def load(self, archive: Path) -> None:
        _run([self._program, "pull", f"docker-archive:{archive}"], None)

    def save(self, name: str, archive: Path) -> None:
        _run([self._program, "push", "--", name, f"docker-archive:{archive}"], None)

    def _inspect(self, name: str) -> dict[str, Any]:
        found = subprocess.run([self._program, "inspect", "--type=image", "--", name], capture_output=True)
        image = {} if found.returncode else json.loads(found.stdout)
        return image[0] if isinstance(image, list) else image


def _needs_buildkit(dockerfile: Dockerfile) -> bool:
    ignored, usual = ignore_file(dockerfile), dockerfile.context / ".dockerignore"
    if ignored and not (usual.is_file() and filecmp.cmp(ignored, usual, shallow=False)):
        return True
    steps = [item for item in parse(dockerfile.text) if item.word in ("RUN", "COPY", "ADD")]
    return any(
        item.heredocs or not all(flag.startswith(("--from=", "--chown=")) for flag in item.flags) for item in steps
    )


def _buildkit_client() -> str:
    """The SDK cannot drive BuildKit, and newer clients can only with a plug-in."""
    for client in filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path())):
        asked = subprocess.run(
            [client, "build", "--help"], capture_output=True, env=os.environ | {"DOCKER_BUILDKIT": "1"}
        )
        if asked.returncode == 0:
            return client
    raise ImageError("it needs BuildKit (a here-document, --mount, --chmod or --link); install docker with buildx")


def _arguments(dockerfile: Dockerfile) -> dict[str, str]:
    return {name: os.environ[name] for name in _PROXIES if name in os.environ} | dict(dockerfile.arguments)


def _options(dockerfile: Dockerfile, tag: str, network: str) -> list[str]:
    options = [f"--file={dockerfile.path}", f"--tag={tag}"]
    options += [] if network in ("default", "bridge") else [f"--network={network}"]
    options += [f"--build-arg={name}={value}" for name, value in _arguments(dockerfile).items()]
    return [*options, *([f"--target={dockerfile.target}"] if dockerfile.target else []), str(dockerfile.context)]


def _run(command: list[str], timeout_s: float | None, env: dict[str, str] | None = None) -> None:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | (env or {})
        )
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            process.terminate()  # unlike a kill, this lets it end the step and unmount it
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CLEAN_UP_S)
            process.kill()
            process.wait()
            raise _too_slow(timeout_s) from None
        if process.returncode < 0:
            raise ImageError(f"{command[0]} was ended by signal {-process.returncode}")
        if process.returncode:
            log.seek(0)
            raise _failure(log.read().decode(errors="replace"))


def _follow(events: Iterator[dict[str, Any]], timeout_s: float | None) -> None:
    started, log = time.monotonic(), ""
    for event in events:
        log = (log + event.get("stream", ""))[-20_000:]
        if "error" in event:
            raise _failure(f"{log}\n{event['error']}")
        if timeout_s and time.monotonic() - started > timeout_s:
            raise _too_slow(timeout_s)


def _too_slow(timeout_s: float | None) -> ImageError:
    return ImageError(f"it took over {timeout_s:g} s; raise build_timeout_sec under [environment]", TIMEOUT_KEPT_S)


def _failure(log: str) -> ImageError:
    """With the last lines that tell of the cause."""
    log = re.split(r"(?im)^step \d+/\d+ ?:", re.sub(r"\x1b\[[\d;]*m", "", log))[-1]
    *lines, last = [line.strip()[:300] for line in log.splitlines() if line.strip()] or [""]
    causes = [line for line in lines if _CAUSE.search(line)] or lines
    return ImageError(" | ".join([*causes[-4:], last]), kept_s(log))


@contextmanager
def _docker_errors() -> Iterator[None]:
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError, ReadTimeoutError

    try:
        yield
    except ReadTimeoutError as error:
        fix = "raise build_timeout_sec under [environment]"
        raise ImageError(f"it gave no sign of life in time; {fix}", TIMEOUT_KEPT_S) from error
    except (DockerException, HTTPError, OSError) as error:
        raise ImageError(str(getattr(error, "explanation", None) or error)) from error
