"""python -m benchmarks.proxy: the time that the proxy adds to an episode, with 128 at once. Target: under 5%.

The same small harness plays the same episodes twice: through the proxy, and straight to a bare server on the host. The
model is a wait of the same length on both sides. So the proxy's side alone pays for the relay, the chat template, the
tokenizer and the record.
"""

import argparse
import asyncio
import json
import random
import shlex
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from transformers import AutoTokenizer

from termrise.configs.sandbox import SandboxConfig
from termrise.configs.schema import RolloutConfig
from termrise.envs.env import TaskEnv
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import write_task
from termrise.training.rollout.episode import Span
from termrise.training.rollout.loop import Job, run_episode
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.protocols.choice import make_protocol
from termrise.training.rollout.template import ChatTemplate

from .workload import MODEL

EPISODES, TURNS = 128, 10
REPLY = "word " * 190 + "\n```bash\nyes word | head -250\n```"
HARNESS = (
    (Path(__file__).parents[1] / "tests/harnesses/plain.py").read_text()
    + f"""
messages = [user(TASK + " word" * 1000)]
for _ in range({TURNS}):
    messages += [reply := ask(messages), user(run(reply["content"].splitlines()[-2]))]
"""
)


class Model:
    """Both a sampler and a bare server. Every pass draws the same waits, between half and 1.5 times the mean."""

    def __init__(self, template, reply_s):
        self._ids = np.array([*template.tokenizer.encode(REPLY), template.end_id], np.int32)
        self._reply_s, self._rng = reply_s, random.Random(0)

    async def sample(self, _):
        await asyncio.sleep(self._reply_s * self._rng.uniform(0.5, 1.5))
        return Span("reply", self._ids, np.zeros(len(self._ids), np.float32), np.zeros_like(self._ids))

    async def serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        await self.sample(await reader.readexactly(int(head.split(b"Content-Length: ")[1].split()[0])))
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"choices": [{"message": {"content": REPLY}}]}).encode())
        writer.close()


async def mean_seconds(task, template, reply_s, through_proxy):
    model = Model(template, reply_s)
    async with await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=EPISODES) as server:
        direct = "" if through_proxy else f"OPENAI_BASE_URL=http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1 "
        config = RolloutConfig(harness={"command": f"{direct}python3 -c {shlex.quote(HARNESS)}"})
        env = partial(TaskEnv, config=SandboxConfig(network={"agent": "host"}))

        async def timed(seed):
            started, policy = time.monotonic(), TokenPolicy(model, template, 10**5)
            played = await run_episode(Job(task, seed, Sampling(1.0)), env, policy, make_protocol(config), config)
            if len(played.trajectory.turns) != TURNS * through_proxy or played.trajectory.stop not in (
                "claimed",
                "harness",
            ):
                raise RuntimeError(played.trajectory.verdict.reason)
            return time.monotonic() - started

        return fmean(await asyncio.gather(*map(timed, range(EPISODES))))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxy")
    parser.add_argument("--reply-seconds", type=float, default=5.0, help="by default, 200 tokens at 40 a second")
    reply_s = parser.parse_args().reply_seconds
    template = ChatTemplate(AutoTokenizer.from_pretrained(MODEL))
    with tempfile.TemporaryDirectory() as folder:
        (draft,) = generate(1, 0, None, ["create-file"])
        write_task(draft, Path(folder))
        (path := Path(folder, draft.name) / "task.toml").write_text("")  # without its limit of a minute
        direct, proxied = (asyncio.run(mean_seconds(read_task(path.parent), template, reply_s, way)) for way in (0, 1))
    print(json.dumps({"direct_s": direct, "proxied_s": proxied, "added": proxied / direct - 1}))


if __name__ == "__main__":
    main()
