"""One Docker container, through the SDK. Every call here blocks."""

import select
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from ...configs.errors import Outage, SandboxError
from .contract import failure
from .layers import read_changes
from .output import Output

LABEL = "termrise"
# Process 1 ends when its input does, which happens however termrise ends. The engine then removes the container.
_KEEPER = ["bash", "-c", "while read -r; do :; done"]


@dataclass(frozen=True)
class Spec:
    image: str
    memory_mb: int
    storage_mb: int
    max_processes: int
    cpus: float | None
    network: str
    pid_mode: str | None = None
    binds: tuple[tuple[str, str], ...] = ()
    volumes: tuple[tuple[str, str, bool], ...] = ()
    """Each has a name, a path inside, and whether it is read-only."""


@contextmanager
def docker_errors() -> Iterator[None]:
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except DockerException as error:
        raise failure(f"Docker: {getattr(error, 'explanation', None) or error}") from error
    except (OSError, HTTPError) as error:
        lack = failure(str(error), error)
        raise lack if isinstance(lack, Outage) else Outage(f"the Docker engine does not answer: {error}") from error


class Stream:
    """The connection to one process."""

    def __init__(self, opened: Any) -> None:
        self._opened, self._socket = opened, getattr(opened, "_sock", opened)
        self._socket.settimeout(None)

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # the reader learns of its end
            self._socket.sendall(data)

    def read(self, out: Callable[[bytes], None], err: Callable[[bytes], None]) -> None:
        from docker.utils.socket import SocketError, frames_iter

        with suppress(OSError, ValueError, SocketError):
            for number, data in frames_iter(self._opened, tty=False):
                (out if number == 1 else err)(data)

    def has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def end(self) -> None:
        """Wakes whoever reads."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.end()
        with suppress(OSError, ValueError):
            if response := getattr(self._opened, "_response", None):
                response.close()
            self._opened.close()
            self._socket.close()


class Container:
    def __init__(self, api: Any, spec: Spec) -> None:
        from docker.types import LogConfig, Mount, Ulimit

        self._api = api
        size = spec.storage_mb << 20
        with docker_errors():
            host_config = api.create_host_config(
                auto_remove=True,
                mem_limit=spec.memory_mb << 20,
                memswap_limit=spec.memory_mb << 20,
                nano_cpus=int(spec.cpus * 1e9) if spec.cpus else None,
                pids_limit=spec.max_processes,
                ulimits=[Ulimit(name="fsize", soft=size, hard=size), Ulimit(name="core", soft=0, hard=0)],
                network_mode=spec.network,
                pid_mode=spec.pid_mode,
                # The kernel keeps a process out of /proc/PID/root of one that has a capability which it lacks.
                cap_add=["WAKE_ALARM"] if spec.pid_mode else None,
                mounts=[
                    *(Mount(target, source, type="bind") for source, target in spec.binds),
                    *(Mount(target, name, read_only=fixed, no_copy=True) for name, target, fixed in spec.volumes),
                ],
                log_config=LogConfig(type="none"),
            )
            self.id: str = api.create_container(
                spec.image,
                entrypoint=_KEEPER,
                user="root",
                working_dir="/",
                hostname=None if spec.network.startswith("container:") else "sandbox",
                stdin_open=True,
                labels=[LABEL],
                healthcheck={"test": ["NONE"]},
                host_config=host_config,
                use_config_proxy=False,
            )["Id"]
            try:
                self._tether = Stream(api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stream": 1}))
                api.start(self.id)
            except BaseException:
                self.close()
                raise

    def is_up(self) -> bool:
        return not self._tether.has_ended()

    def open(self, script: str, user: str, env: Mapping[str, str]) -> Stream:
        with docker_errors():
            # It waits for a line, since the SDK loses what a process writes before the stream is handed over.
            command = ["bash", "-c", f"read -r\n{script}"]
            created = self._api.exec_create(self.id, command, stdin=True, user=user, environment=dict(env))
            stream = Stream(self._api.exec_start(created["Id"], socket=True))
        stream.write(b"\n")
        return stream

    def execute(
        self, script: str, timeout_s: float, given: bytes = b"", out: Callable[[bytes], None] | None = None
    ) -> str:
        """Runs a script as root, with `given` from its function `given`. Returns what it wrote to stderr."""
        stream = self.open(f"given() {{ head -c {len(given)}; }}\n{script}", "root", {})
        errors = Output(1 << 16)
        timer = threading.Timer(timeout_s, stream.end)
        try:
            timer.start()
            threading.Thread(target=stream.write, args=(given,), daemon=True).start()
            stream.read(out or errors.feed, errors.feed)
        finally:
            timer.cancel()
            stream.close()
        return errors.take()

    def put(self, archive: IO[bytes], folder: str = "/") -> None:
        archive.seek(0)
        with docker_errors():
            self._api.put_archive(self.id, folder, archive)

    def diff(self) -> dict[str, int]:
        """Each path that differs from the image: 0 changed, 1 added, 2 removed."""
        with docker_errors():
            if (layers := self._layers()).get("UpperDir") and layers.get("LowerDir"):
                changes = read_changes(layers["UpperDir"], layers["LowerDir"].split(":"))
                if changes is not None:
                    return changes
            return {change["Path"]: change["Kind"] for change in self._api.diff(self.id) or ()}

    def size_mb(self) -> float:
        with docker_errors():
            found = self._api.containers(filters={"id": self.id}, size=True)
        return sum(container.get("SizeRw", 0) for container in found) / 2**20

    @contextmanager
    def folders(self, names: list[str]) -> Iterator[tuple[tuple[str, str], ...]]:
        """(path on the engine's host, path inside) for those of the top-level names that are folders.

        The container is paused meanwhile, so that none turns into a link, which the engine would follow on its host.
        """
        from docker.errors import NotFound
        from docker.utils import decode_json_header

        with docker_errors():
            root = self._layers().get("MergedDir")
            self._api.pause(self.id)
            try:
                found = []
                for name in names if root else ():
                    url = self._api._url("/containers/{0}/archive", self.id)  # the SDK has no call that only looks
                    with suppress(NotFound):
                        self._api._raise_for_status(response := self._api.head(url, params={"path": f"/{name}"}))
                        status = decode_json_header(response.headers["X-Docker-Container-Path-Stat"])
                        if status["mode"] >> 31:  # Go's bit for a directory
                            found.append((f"{root}/{name}", f"/{name}"))
                yield tuple(found)
            finally:
                self._api.unpause(self.id)

    def close(self) -> None:
        with suppress(SandboxError), docker_errors():
            self._api.remove_container(self.id, force=True, v=True)
        if tether := getattr(self, "_tether", None):
            tether.close()

    def _layers(self) -> dict[str, str]:
        """Paths on the engine's host, if its storage driver is an overlay."""
        return (self._api.inspect_container(self.id).get("GraphDriver") or {}).get("Data") or {}
