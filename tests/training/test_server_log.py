import os
import time

from termrise.training.samplers.vllm.server import Served, Server


def test_a_servers_log_has_its_error_and_no_password(tmp_path):
    command = ["sh", "-c", "echo args http://me:SECRET1@127.0.0.1/x; echo 'ValueError: no room' >&2; exit 1"]
    server = Server(command, dict(os.environ), Served("model"), tmp_path / "vllm.log", 0)
    deadline = time.monotonic() + 60
    while not server.failure and time.monotonic() < deadline:
        time.sleep(0.05)
    server.stop()
    assert "did not start: ValueError: no room" in server.failure
    assert server.log.read_text().startswith("args http://***@127.0.0.1/x\n")
