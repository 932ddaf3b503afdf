"""Runs the ablations' arms for several seeds, and tabulates their paired differences.

python -m benchmarks.ablations --out DIR [--seeds 0 1 2] [--jobs N] [--only NAME...] [--set KEY=VALUE...]

The same command resumes. Each seed's outcomes go to DIR/seed-N.json, and `--table` only tabulates those files. So seeds
can run on several machines, and be joined by copying them.
"""

import argparse
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.stats import t

from termrise.envs.storage import read_record, stamped, write_text
from termrise.training.evaluation.intervals import paired_difference

TRUNK = "five-stages"
BRANCHES = {"rsr-alone": "rsr-1", "fdr": "rsr-1", "fresh-critic": "rsr-2"}
BRANCHES |= dict.fromkeys(("fixed-pool", "evolved-pool", "rigged-pool"), "rpr-2")


class Side(NamedTuple):
    arm: str
    stage: str | None = None
    """Without one, its last."""


COMPARISONS = {
    "ppo": ("Five stages against PPO alone", Side(TRUNK), Side("ppo-alone")),
    "rsr": ("Five stages against RSR alone", Side(TRUNK), Side("rsr-alone")),
    "rewrite": ("Rewriting against SFT on raw successes", Side(TRUNK, "rsr-1"), Side("raw-sft")),
    "critic": ("A carried critic against a fresh one", Side(TRUNK), Side("fresh-critic")),
    "reward": ("SPR against FDR", Side(TRUNK, "rpr-1"), Side("fdr")),
    "evolve": ("An evolved pool against a fixed one", Side("evolved-pool"), Side("fixed-pool")),
    "rig": ("A rigged pool against a fixed one", Side("rigged-pool"), Side("fixed-pool")),
}


class Result(NamedTuple):
    passed: dict[str, bool]
    episodes: int
    """Since the base model."""


def train(out, arm, seed, keys, trunk):
    """Whether it finished. `trunk` is the future of this seed's trunk, which a branch waits for."""
    command = [sys.executable, "-m", "termrise.launch", "train", f"ablations/{arm}", *keys]
    command += [f"run.seed={seed}", f"run.dir={out / f'{arm}-{seed}'}"]
    if arm in BRANCHES:
        if not trunk.result():
            return False
        command.append(f"run.branch_from={out / f'{TRUNK}-{seed}' / 'stages' / BRANCHES[arm]}")
    log, threads = out / f"{arm}-{seed}.log", {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    with log.open("a") as lines:
        status = subprocess.run(command, stdout=lines, stderr=lines, env=os.environ | threads).returncode
    print(f"{arm}, seed {seed}: {'failed' if status else 'finished'}; see {log}", file=sys.stderr)
    return not status


def lanes(count):
    """Each thread has its own share of the cores, which the runs that it starts inherit."""
    cores = sorted(os.sched_getaffinity(0))
    shares = iter([cores[lane::count] for lane in range(min(count, len(cores)))])
    return ThreadPoolExecutor(min(count, len(cores)), initializer=lambda: os.sched_setaffinity(0, next(shares)))


def run_all(out, seeds, names, keys, jobs):
    """Whether every arm finished. One that fails stops only its branches."""
    arms = dict.fromkeys([TRUNK, *(side.arm for name in names for side in COMPARISONS[name][1:])])
    out.mkdir(parents=True, exist_ok=True)
    pool, runs = lanes(jobs), {}
    for seed in seeds:
        for arm in sorted(arms, key=lambda arm: arm in BRANCHES):
            runs[arm, seed] = pool.submit(train, out, arm, seed, keys, runs.get((TRUNK, seed)))
    try:
        for _ in as_completed(runs.values()):
            for seed in seeds:
                pairs = {name: [result(out, side, seed) for side in COMPARISONS[name][1:]] for name in names}
                keep(out / f"seed-{seed}.json", {name: pair for name, pair in pairs.items() if all(pair)})
    finally:
        pool.shutdown(cancel_futures=True)
    return all(run.result() for run in runs.values())


def result(out, side, seed):
    """None if it has not got that far."""
    run = out / f"{side.arm}-{seed}"
    if not (run / "summary.json").exists():
        return None
    stages, planned = read_record(run / "summary.json")["stages"], read_record(run / "run.json")["recipe"]["stages"]
    names = [stage["name"] for stage in stages]
    if side.stage not in names if side.stage else len(stages) <= len(planned):
        return None
    stages = stages[: names.index(side.stage or names[-1]) + 1]
    before = result(out, Side(TRUNK, BRANCHES[side.arm]), seed).episodes if side.arm in BRANCHES else 0
    passed = read_record(run / "stages" / stages[-1]["name"] / "passed.json")["passed"]
    return Result(passed, before + sum(stage["episodes"] for stage in stages))


def kept(path):
    """By comparison, its two sides."""
    record = read_record(path)
    return {
        name: [Result({t: mark == "1" for t, mark in zip(record["tasks"], marks, strict=True)}, n) for marks, n in pair]
        for name, pair in record["comparisons"].items()
    }


def keep(path, pairs):
    """Adds to what the file has. A side's outcomes are one mark for each task."""
    if not (pairs := (kept(path) if path.exists() else {}) | pairs):
        return
    tasks = shared_tasks(pairs.values())
    marks = {
        name: [("".join(str(int(side.passed[task])) for task in tasks), side.episodes) for side in pair]
        for name, pair in pairs.items()
    }
    write_text(path, stamped({"comparisons": marks, "tasks": tasks}))


def shared_tasks(pairs):
    return sorted(set.intersection(*(set(side.passed) for pair in pairs for side in pair)))


def contrast(pairs):
    """`pairs` has the two sides' results for each seed. Differences are the first side's less the second's."""
    tasks = shared_tasks(pairs)
    ours, theirs = ([fmean(pair[side].passed[task] for pair in pairs) for task in tasks] for side in (0, 1))
    paired = paired_difference(theirs, ours)
    by_seed = [fmean(a.passed[task] - b.passed[task] for task in tasks) for a, b in pairs]
    over_seeds = detectable = None
    if (n := len(pairs)) > 1:
        error = stdev(by_seed) / math.sqrt(n)
        over_seeds = [paired["gain"] + sign * t.ppf(0.975, n - 1) * error for sign in (-1, 1)]
        # With 80% power at the 5% level, by whichever of tasks and seeds is the noisier.
        by_tasks = (paired["ci95"][1] - paired["ci95"][0]) / 2 * (1.96 + 0.8416) / 1.96
        detectable = max(by_tasks, (t.ppf(0.975, n - 1) + t.ppf(0.8, n - 1)) * error)
    episodes = [fmean(pair[side].episodes for pair in pairs) for side in (0, 1)]
    spread = {"by_seed": by_seed, "over_seeds": over_seeds, "detectable": detectable}
    return {"rates": [fmean(ours), fmean(theirs)], "episodes": episodes, **paired, **spread}


def table(out, names):
    def points(values, between=", "):
        return between.join(f"{100 * value:+.1f}" for value in values or ())

    columns = ["Comparison", "Pass rates", "Episodes", "Difference (95% over tasks)", "By seed (95%)", "Could detect"]
    rows = [columns, ["---"] * len(columns)]
    seeds = [kept(path) for path in sorted(out.glob("seed-*.json"))]
    for name in names:
        title, pairs = COMPARISONS[name][0], [seed[name] for seed in seeds if name in seed]
        if not pairs:
            rows.append([title, "not run", *[""] * 4])
            continue
        found = contrast(pairs)
        rows.append(
            [
                title,
                "{:.1%}, {:.1%}".format(*found["rates"]),
                "{:.0f}, {:.0f}".format(*found["episodes"]),
                f"{points([found['gain']])} ({points(found['ci95'])})",
                points(found["by_seed"], " ") + f" ({points(found['over_seeds'])})" * (len(pairs) > 1),
                f"{100 * found['detectable']:.1f}" if len(pairs) > 1 else "needs two seeds",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its own share of the cores")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every arm")
    parser.add_argument("--table", action="store_true")
    options = parser.parse_args()
    finished = options.table or run_all(options.out.resolve(), options.seeds, options.only, options.set, options.jobs)
    print(table(options.out, options.only))
    sys.exit(not finished)
