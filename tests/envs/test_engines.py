"""Connecting to a Docker engine that is slow, hung or absent."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from termrise.configs.errors import SandboxError
from termrise.envs.runtime import engines

ANSWERS = {"version": {"ApiVersion": "1.41"}, "info": {"NCPU": 7}, "networks": [{"Name": "bridge"}]}


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(engines, "_ABSENT_S", 0.1)
    monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)


@pytest.mark.parametrize("slow", ANSWERS)
def test_a_busy_engine_is_waited_for(slow):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            route = self.path.partition("?")[0].rpartition("/")[2]
            time.sleep(0.3 * (route == slow))
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(ANSWERS[route]).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            engine = engines.Engine(f"tcp://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
    assert (engine.cpus, engine.network("default")) == (7, "bridge")


@pytest.mark.parametrize("hung", [True, False])
def test_an_engine_that_never_answers_is_named_by_its_address(monkeypatch, hung):
    monkeypatch.setattr(engines, "_BUSY_S", 0.2)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if hung:
            held.listen()
        monkeypatch.setenv("DOCKER_HOST", address := f"tcp://127.0.0.1:{held.getsockname()[1]}")
        with pytest.raises(SandboxError, match=rf"no Docker engine at {address} \(nothing answers\)"):
            engines.Engine("")
