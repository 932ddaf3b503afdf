"""A vLLM server that termrise starts, watches and stops."""

import json
import logging
import os
import re
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import IO

import torch

from ....configs.model import split_revision
from ....configs.redaction import redact
from ....configs.schema import Recipe
from ...models.actor import is_multimodal, load_config
from ...models.hardware import Hardware
from ...ranks import free_port
from ..requirements import vllm_python

_log = logging.getLogger(__name__)
BASE_NAME = "termrise"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # those that vLLM has kernels for
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_", "WORLD_SIZE", "MASTER_", "GROUP_", "ROLE_", "TORCHELASTIC_", "OMP_NUM_THREADS")


@dataclass(frozen=True)
class Served:
    """Weights that a server can find on disk."""

    model: str
    adapter: Path | None = None
    adapter_name: str | None = None


def absolute(model: str) -> str:
    """A model's name or folder, as a process in another directory can find it."""
    return str(Path(model).resolve()) if Path(model).is_dir() else split_revision(model)[0]


def memory_advice(error: str) -> str:
    """The end of a message about a server's error."""
    advice = "; change vllm.memory_share, raise vllm.tensor_parallel or lower rollout.max_context_tokens"
    return advice if "memory" in error.lower() else ""


class Server:
    """It listens on loopback only, because vLLM's API key does not guard the routes that change weights."""

    def __init__(self, command: list[str], env: dict[str, str], served: Served, log: Path, restarts: int) -> None:
        self.served: Served | None = served
        """What a restart loads. None once the weights exist only in the server."""
        self.failure: str | None = None
        self.log = log
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.has_answered = False
        self.has_room = threading.Event()
        """Cleared while the trainer has the server's GPUs, which puts off a restart."""
        self.has_room.set()
        self._command, self._env, self._restarts = command, env, restarts
        self._lock, self._stopped = threading.Lock(), False
        log.parent.mkdir(parents=True, exist_ok=True)
        self._start(served)
        threading.Thread(target=self._watch, name="vllm", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._release()
        self.has_room.set()
        self._process.wait()

    def _start(self, served: Served) -> None:
        command = [*self._command, "--model", served.model, "--host", "127.0.0.1", "--port", str(self._port)]
        if served.adapter:
            command += ["--lora-modules", json.dumps({"name": served.adapter_name, "path": str(served.adapter)})]
        tether = ["bash", str(Path(__file__).with_name("tether.sh"))]
        self._process = subprocess.Popen(
            tether + command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, env=self._env, start_new_session=True
        )
        self.log.touch()
        self._copier = threading.Thread(target=self._copy_output, args=(self._process.stdout,), daemon=True)
        self._copier.start()

    def _copy_output(self, output: IO[bytes]) -> None:
        """vLLM prints its arguments, which may hold a secret. A full disk must not leave it blocked on the pipe."""
        with output:
            for line in output:
                with suppress(OSError), self.log.open("a", encoding="utf-8") as log:
                    log.write(redact(line.decode(errors="replace")))

    def _release(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def _watch(self) -> None:
        while True:
            self._process.wait()
            self.has_room.wait()
            with self._lock:
                self._release()
                if self._stopped:
                    return
                if not (self.has_answered and self._restarts and self.served):
                    event = "died and cannot be restarted" if self.has_answered else "did not start"
                    error = self._last_error()
                    self.failure = f"{event}: {error} (its log is {self.log}){memory_advice(error)}"
                    return
                _log.warning("vLLM at %s died, and is being restarted; its log is %s", self.url, self.log)
                self._restarts -= 1
                self._start(self.served)

    def _last_error(self) -> str:
        self._copier.join(5)
        lines = self.log.read_text(errors="replace").splitlines()[-300:] or ["it wrote nothing"]
        errors = [line for line in lines if re.search(r"error[:,] ", line, re.I) and "root cause above" not in line]
        return (errors or lines)[-1].strip()[-500:]


def start_servers(recipe: Recipe, served: Served, tokens: int, hardware: Hardware, logs: Path) -> list[Server]:
    """This node's. They take its last GPUs, and the ranks have the first."""
    config, cuda = recipe.vllm, hardware.device.type == "cuda"
    python = vllm_python(recipe)
    env = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_VARIABLES)}
    env.pop("VLLM_API_KEY", None)
    env |= {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_NO_USAGE_STATS": "1"}
    env |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    env["PATH"] = f"{python.parent}{os.pathsep}{env.get('PATH', '')}"
    if not cuda:
        env = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"} | env
    # vLLM 0.37 removes this module. Its successor, `vllm serve`, does not start in the CPU build.
    command = [str(python), "-m", "vllm.entrypoints.openai.api_server", *_options(recipe, tokens, hardware)]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(torch.cuda.device_count())))
    servers = []
    for replica in range(config.replicas):
        own = gpus[::-1][replica * config.tensor_parallel :][: config.tensor_parallel][::-1]
        placed = env | {"CUDA_VISIBLE_DEVICES": ",".join(own)} if cuda else env
        log = logs / f"vllm-{hardware.ranks.rank}-{replica}.log"
        servers.append(Server(command, placed, served, log, config.restarts))
    return servers


def _options(recipe: Recipe, tokens: int, hardware: Hardware) -> list[str]:
    config, cuda = recipe.vllm, hardware.device.type == "cuda"
    name, revision = split_revision(recipe.model.source)
    options = [
        *("--served-model-name", BASE_NAME, "--tokenizer", name),
        *(("--revision", revision, "--tokenizer-revision", revision) if revision else ()),
        *("--dtype", str(hardware.dtype).removeprefix("torch."), "--max-model-len", str(tokens)),
        *("--tensor-parallel-size", str(config.tensor_parallel), "--disable-uvicorn-access-log"),
        # Log-probs after temperature and top-p, and nothing from the model's own generation settings.
        *("--logprobs-mode", "processed_logprobs", "--generation-config", "vllm"),
        *(("--gpu-memory-utilization", str(config.memory_share)) if cuda else ("--enforce-eager",)),
    ]
    if is_multimodal(load_config(recipe.model.source)):
        options += ["--language-model-only"]
    if hardware.fp32_head:
        options += ["--hf-overrides", json.dumps({"head_dtype": "float32"})]
    if config.share_gpus and cuda:
        options += ["--enable-sleep-mode"]
    if recipe.weight_sync(cuda) == "nccl":
        options += ["--weight-transfer-config", json.dumps({"backend": "nccl"})]
    if recipe.weight_sync(cuda) == "adapter" and (lora := recipe.model.lora):
        rank = next((rank for rank in _LORA_RANKS if rank >= lora.rank), lora.rank)
        options += ["--enable-lora", "--max-lora-rank", str(rank)]
    return [*options, *config.arguments]
