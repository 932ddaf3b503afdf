"""What later vLLM releases answer, from a stand-in on loopback. tests/integration/test_vllm.py has real servers."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from termrise.configs.schema import Recipe
from termrise.training.rollout.sampler import Request
from termrise.training.samplers.vllm.replica import Replica
from termrise.training.samplers.vllm.sampler import VllmSampler
from termrise.training.samplers.vllm.server import Served


@pytest.fixture
def sample(cpu, tmp_path):
    def sample(status_of, stop_ids):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.send_response(status_of(sampler, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                choice = {"token_ids": [1, 150, 2], "logprobs": {"token_logprobs": [-1, -2, -3]}}
                self.wfile.write(json.dumps({"choices": [choice]}).encode())

        recipe = Recipe(model={"name": "a/b"}, vllm={"retries": 0})
        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            replica = Replica(f"http://127.0.0.1:{server.server_port}", recipe.vllm)
            sampler = VllmSampler(recipe, {replica: "b"}, Served("a/b"), "stamp", cpu, tmp_path)
            try:
                return asyncio.run(sampler.sample(Request([5], 3, frozenset(stop_ids), 1.0, 1.0, 0)))
            finally:
                server.shutdown()

    return sample


def test_a_request_that_meets_a_paused_server_waits_for_the_new_weights(sample):
    def status_of(sampler, _):
        if sampler.version:
            return 200
        sampler._open.clear()
        threading.Timer(0.2, lambda: (setattr(sampler, "version", 1), sampler._open.set())).start()
        return 503

    assert sample(status_of, {2}).versions.tolist() == [1, 1, 1]


def test_a_reply_stops_at_any_of_more_tokens_than_vllm_takes(sample):
    reply = sample(lambda _, body: 400 if len(body["stop_token_ids"]) > 128 else 200, range(10, 300))
    assert (reply.ids.tolist(), reply.logprobs.tolist()) == ([1, 150], [-1, -2])
