"""Sends weights from GPU to GPU through vLLM's weight-transfer routes, with TRL's client for them."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from ...models.hardware import Hardware
from ...models.weights import Weights
from ...ranks import free_port

_log = logging.getLogger(__name__)


class NcclSender:
    """Every rank has one, and only those that control servers have `urls`."""

    def __init__(self, urls: Sequence[str], hardware: Hardware, timeout_s: float) -> None:
        from trl.generation.vllm_client import VLLMClient  # slow, since it imports vLLM

        if urls and all("//127.0.0.1:" in url for url in urls):
            os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        direct = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), *(urlsplit(url).hostname for url in urls)]
        os.environ["no_proxy"] = ",".join(filter(None, direct))  # TRL's client would follow the proxy variables
        self._clients = [VLLMClient(base_url=url, group_port=free_port()) for url in urls]
        for client in self._clients:
            client.init_communicator(hardware.device)
        self._dtype, self._device, self._timeout_s = hardware.dtype, hardware.device, timeout_s
        self._rounds = max(hardware.ranks.gather(len(urls)))

    def send(self, weights: Weights) -> None:
        dtype = str(self._dtype).removeprefix("torch.")
        announced = [(name, dtype, list(shape)) for name, shape in weights.published_shapes()]
        for index in range(self._rounds):
            tensors = ((name, tensor.to(self._device, self._dtype)) for name, tensor in weights.published())
            if self._clients:
                with _deadline(self._timeout_s, self._clients[index].base_url):
                    self._clients[index].update_named_params(announced, tensors)
            for _ in tensors:  # under ZeRO-3, the ranks that send nothing must still give their parts
                pass


@contextmanager
def _deadline(seconds: float, url: str) -> Iterator[None]:
    """A broadcast to a dead server never returns and cannot be interrupted, so only the process can be ended."""

    def give_up() -> None:
        _log.error("vLLM at %s did not take the weights within vllm.request_timeout_s; run the command again", url)
        os._exit(3)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
