"""python -m benchmarks.sandboxes [NAME]... measures the sandboxes, on a Docker engine of its own.

It needs root, and what `make benchmark-sandboxes` installs. docs/results.md has the method.
"""

import argparse
import asyncio
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import fmean

import docker
import psutil

from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.gate.gate import play
from termrise.envs.runtime.images.prepare import Preparer
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import Draft, File, write_task
from tests.engine import BASE, docker_engine, harbor_trials

_FILES = {
    "environment/Dockerfile": File(f"FROM {BASE}\nWORKDIR /app\n".encode()),
    "solution/solve.sh": File(b"#!/bin/bash\necho done > out.txt\n", 0o755),
    "tests/test.sh": File(b"#!/bin/bash\n[ -s out.txt ] && r=1\necho ${r:-0} > /logs/verifier/reward.txt\n", 0o755),
}


def overhead(task, configs, host, _):
    """Whole episodes of a task whose own scripts take no time, one after another, against Harbor's trials."""

    async def each_s(config, count):
        assert (await play(task, config, reference=True))[0].success
        started = time.perf_counter()
        for _ in range(count):
            assert (await play(task, config, reference=True))[0].success
        return (time.perf_counter() - started) / count

    # Harbor's own clock leaves out the start of its program, and its first trial builds the image.
    trials = harbor_trials(task.path, "oracle", host, "--n-attempts=4", "--n-concurrent=1")[1:]
    assert all(trial.reward == 1 for trial in trials)
    harbor_s = fmean(trial.seconds for trial in trials)
    ours = {name: asyncio.run(each_s(config, 20 if name == "docker" else 100)) for name, config in configs.items()}
    return [{"sandbox": name, "episode_s": s, "harbor_s": harbor_s, "ratio": harbor_s / s} for name, s in ours.items()]


def soak(task, configs, host, options):
    """128 sandboxes at once, each with a background job, and what is left after many such episodes."""

    async def wave(config, count):
        envs = [TaskEnv(task, config) for _ in range(count)]
        await asyncio.gather(*(env.reset() for env in envs))
        await asyncio.gather(*(env.step(["echo done > out.txt; sleep 600 &"]) for env in envs))
        verdicts = await asyncio.gather(*(env.verify() for env in envs))
        await asyncio.gather(*(env.close() for env in envs))
        return sum(verdict.success for verdict in verdicts)

    def held():
        """Once the counts stand still, since containers are removed in the background."""
        counts = None
        while counts != (counts := _count(host)):
            time.sleep(5)
        return counts

    rows = []
    for name, config in configs.items():
        episodes = options.docker_episodes if name == "docker" else options.episodes
        config = config.model_copy(update={"docker": config.docker.model_copy(update={"spare": 0})})
        asyncio.run(wave(config, 32))
        before, started = held(), time.perf_counter()
        passed = sum(asyncio.run(wave(config, min(128, episodes - done))) for done in range(0, episodes, 128))
        seconds = time.perf_counter() - started
        rows.append(
            {"sandbox": name, "episodes": episodes, "passed": passed, "s": seconds, "before": before, "after": held()}
        )
    return rows


def _count(host):
    own, engine = psutil.Process(), str(Path(host.removeprefix("unix://")).parent)
    folders = [*Path(tempfile.gettempdir()).glob(f"termrise-{own.pid}-*"), f"{engine}/data/overlay2"]
    with docker.APIClient(host) as api:
        containers = len(api.containers(all=True))
    sizes = subprocess.run(["du", "-skc", *folders], capture_output=True, text=True).stdout
    return {
        "processes": len(own.children(recursive=True)),
        "containers": containers,
        "descriptors": own.num_fds(),
        "mounts": sum(engine in line or "termrise" in line for line in Path("/proc/mounts").read_text().splitlines()),
        "disk_kb": int(sizes.split()[-2]),
    }


def main():
    benchmarks = {"overhead": overhead, "soak": soak}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sandboxes")
    parser.add_argument("names", nargs="*", metavar="NAME", help="overhead or soak; both by default")
    parser.add_argument("--episodes", type=int, default=5000, help="for each of bubblewrap's two roots")
    parser.add_argument("--docker-episodes", type=int, default=5000)
    parser.add_argument(
        "--sandbox", action="append", choices=("host's programs", "overlay", "docker"), help="only this"
    )
    options = parser.parse_args()
    with docker_engine() as (host, _), tempfile.TemporaryDirectory() as folder:
        task = read_task(write_task(Draft("trivial", "Write out.txt.", {}, _FILES), Path(folder)))
        on_image = SandboxConfig(kind="bubblewrap", store=f"{folder}/store", docker={"hosts": host})
        Preparer(on_image).prepare(task)
        bare = on_image.model_copy(update={"store": os.path.join(folder, "empty")})
        configs = {"host's programs": bare, "overlay": on_image, "docker": bare.model_copy(update={"kind": "docker"})}
        configs = {name: configs[name] for name in options.sandbox or configs}
        for name in options.names or benchmarks:
            for row in benchmarks[name](task, configs, host, options):
                print(json.dumps({"benchmark": name, **row}), flush=True)


if __name__ == "__main__":
    main()
