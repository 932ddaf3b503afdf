"""Trains the arms, and evaluates them on the sets of tasks that their comparisons need."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

from termrise.configs.sandbox import SandboxConfig
from termrise.envs.storage import read_record
from termrise.training.evaluation.results import read_results

from .outcomes import Result, all_kept, keep
from .plan import COMPARISONS, PARENTS, TRAINS_ON, recipe_of, with_forebears
from .task_sets import task_set

_MAKING_TASKS = threading.Lock()


def run_all(out, seeds, names, keys, jobs):
    """Whether every arm finished. One that fails stops only its branches."""
    chosen = [COMPARISONS[name] for name in names]
    arms = dict.fromkeys(arm for each in chosen for side in each.sides for arm in with_forebears(side.arm))
    all_kept(out)  # outcomes that cannot be added to are refused before any training
    out.mkdir(parents=True, exist_ok=True)
    pool, runs = lanes(jobs), {}
    for seed in seeds:
        for arm in sorted(arms, key=lambda arm: len(with_forebears(arm))):
            parent = runs[PARENTS[arm].arm, seed] if arm in PARENTS else None
            sets = {each.tasks for each in chosen if arm in (side.arm for side in each.sides)} - {"test"}
            runs[arm, seed] = pool.submit(_run, out, arm, seed, keys, parent, sorted(sets))
    try:
        for _ in as_completed(runs.values()):
            finished = {key for key, run in runs.items() if run.done() and run.result()}
            for seed in seeds:
                pairs = {
                    name: [_result(out, side, seed, each.tasks) for side in each.sides]
                    for name, each in zip(names, chosen, strict=True)
                    if all((side.arm, seed) in finished for side in each.sides)
                }
                keep(out / f"seed-{seed}.json", pairs)
    finally:
        pool.shutdown(cancel_futures=True)
    return all(run.result() for run in runs.values())


def lanes(count):
    """Each thread has its own share of the cores, which the runs that it starts inherit."""
    cores = sorted(os.sched_getaffinity(0))
    shares = iter([cores[lane::count] for lane in range(min(count, len(cores)))])
    return ThreadPoolExecutor(min(count, len(cores)), initializer=lambda: os.sched_setaffinity(0, next(shares)))


def _run(out, arm, seed, keys, parent, sets):
    """Whether it finished. `parent` is the future of the arm that it branches from."""
    run = out / f"{arm}-{seed}"
    if parent and not parent.result():
        return False
    keys = [*keys, f"run.seed={seed}", f"run.dir={run}"]
    if parent:
        origin = out / f"{PARENTS[arm].arm}-{seed}"
        keys.append(f"run.branch_from={origin / 'stages' / _stages(origin, PARENTS[arm].stage)[-1]['name']}")
    if arm in TRAINS_ON:
        keys.append(f"tasks.path={_tasks(out, TRAINS_ON[arm])}")
    # Finished work gets its command too, which refuses a folder that was made with other settings.
    if not _termrise(run, "train", recipe_of(arm), *keys):
        return False
    evaluate = ("eval", run / _stages(run)[-1]["actor"], "--repeats", 1)
    return all(_termrise(run, *evaluate, "--tasks", _tasks(out, name), "--out", f"{run}-on-{name}") for name in sets)


def _tasks(out, name):
    with _MAKING_TASKS:
        return task_set(out, name)


def _termrise(run, *arguments):
    """Whether the command succeeded."""
    command = [sys.executable, "-m", "termrise.launch", *map(str, arguments)]
    log, threads = run.with_suffix(".log"), {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    with log.open("a") as lines:
        status = subprocess.run(command, stdout=lines, stderr=lines, env=os.environ | threads).returncode
    print(f"{run.name}: {arguments[0]} {'failed' if status else 'finished'}; see {log}", file=sys.stderr)
    return not status


def _stages(run, last=None):
    """Of a finished run: up to the one named, or all."""
    stages = read_record(run / "summary.json")["stages"]
    return stages[: [stage["name"] for stage in stages].index(last) + 1] if last else stages


def _episodes(out, side, seed):
    own = sum(stage["episodes"] for stage in _stages(out / f"{side.arm}-{seed}", side.stage))
    return own + (_episodes(out, PARENTS[side.arm], seed) if side.arm in PARENTS else 0)


def _result(out, side, seed, tasks):
    run = out / f"{side.arm}-{seed}"
    if tasks == "test":
        passed = read_record(run / "stages" / _stages(run, side.stage)[-1]["name"] / "passed.json")["passed"]
    else:
        results = read_results(out / f"{run.name}-on-{tasks}", SandboxConfig())
        passed = {name: task.rate for name, task in results.tasks.items()}
    return Result(passed, _episodes(out, side, seed))
