"""python -m benchmarks.pool times a pool of 100,000 tasks. docs/results.md has the method."""

import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from termrise.configs.growth import PoolConfig
from termrise.envs.pool.pool import Pool
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import write_task

TASKS, GENERATIONS, BATCH = 100_000, 5, 256


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def measure(tasks, config, path):
    pool = Pool(tasks, dict.fromkeys((task.name for task in tasks), 2), config)
    draws = []
    for step in range(200):
        batch, seconds = timed(pool.draw, BATCH, step)
        draws.append(seconds)
        for place, task in enumerate(batch):
            pool.record(task, "pass" if place % 8 else "fail")
    _, save_s = timed(pool.save, path)
    opened = Pool([], {}, config)
    _, open_s = timed(opened.restore, path)
    batch, cold_s = timed(opened.draw, BATCH, 200)
    assert [task.name for task in batch] == pool.choose(BATCH, 200)
    milliseconds = {"draw_ms": 1000 * median(draws), "slowest_draw_ms": 1000 * max(draws)}
    return {**milliseconds, "save_s": save_s, "open_s": open_s, "first_draw_after_opening_ms": 1000 * cold_s}


def main():
    with tempfile.TemporaryDirectory() as folder:
        real = [read_task(write_task(draft, Path(folder))) for draft in generate(BATCH, 0)]
        tasks = [
            replace(
                real[n % BATCH], name=f"task-{n}", own_lineage=f"line-{n // GENERATIONS}", generation=n % GENERATIONS
            )
            for n in range(TASKS)
        ]
        for scheduler in ("uniform", "lineage"):
            result = measure(tasks, PoolConfig(scheduler=scheduler), Path(folder, "pool.json"))
            print(json.dumps({"scheduler": scheduler, **{key: round(value, 2) for key, value in result.items()}}))


if __name__ == "__main__":
    main()
