"""Docker engines: connecting to them, and sharing work among them."""

import functools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...configs.errors import SandboxError
from ...configs.sandbox import SandboxConfig

_CALLS_AT_ONCE = 16
_ABSENT_S, _BUSY_S, _TIMEOUT_S = 5.0, 60.0, 300.0
_COOLDOWN_S = 30.0
_lock = threading.Lock()


class Engine:
    """`host` is a URL, or "" for the one that DOCKER_HOST or Docker's current context names."""

    def __init__(self, host: str) -> None:
        import docker

        def connect(timeout_s: float | None) -> Any:
            options = docker.utils.kwargs_from_env() | ({"base_url": host} if host else {})
            if not options.get("base_url") and (context := docker.ContextAPI.get_current_context()):
                options["base_url"] = context.Host
            return docker.APIClient(version="auto", timeout=timeout_s, max_pool_size=_CALLS_AT_ONCE, **options)

        def probe(timeout_s: float) -> tuple[int, bool]:
            with connect(timeout_s) as api:
                return api.info()["NCPU"], any(network["Name"] == "bridge" for network in api.networks())

        self.host, self.load, self.cools_until = host, 0, 0.0
        faults = (docker.errors.DockerException, OSError, ValueError)
        try:
            try:
                self.cpus, self._has_bridge = probe(_ABSENT_S)
            except faults as error:
                if "Read timed out" not in str(error):
                    raise
                # An engine that takes the connection is there, but may be busy, as while it removes a large image.
                self.cpus, self._has_bridge = probe(_BUSY_S)
            self.api, self.patient_api = connect(_TIMEOUT_S), connect(None)
        except faults as error:
            cause = "permission denied" if "Permission" in str(error) else "nothing answers"
            cause = cause if "fetching server API version" in str(error) else str(error)
            address = host or os.environ.get("DOCKER_HOST") or "the default address"
            raise SandboxError(f"no Docker engine at {address} ({cause})") from error
        self.calls = ThreadPoolExecutor(_CALLS_AT_ONCE, "docker")

    def network(self, name: str) -> str:
        return name if name != "default" else "bridge" if self._has_bridge else "host"

    def cool_down(self) -> None:
        self.cools_until = time.monotonic() + _COOLDOWN_S


@functools.cache
def _connect(hosts: tuple[str, ...]) -> list[Engine] | str:
    try:
        return [Engine(host) for host in hosts or ("",)]
    except SandboxError as error:
        return str(error)


def docker_problem(config: SandboxConfig) -> str:
    """Why Docker cannot be used, or nothing."""
    with _lock:
        engines = _connect(config.docker.hosts)
    return engines if isinstance(engines, str) else ""


def choose_engine(config: SandboxConfig) -> Engine:
    """The one with the fewest sandboxes. One that has just failed is left alone for a while."""
    with _lock:
        engines = _connect(config.docker.hosts)
    if isinstance(engines, str):
        raise SandboxError(engines)
    return min(engines, key=lambda engine: (engine.cools_until > time.monotonic(), engine.load))
