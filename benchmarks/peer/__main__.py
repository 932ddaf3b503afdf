"""python -m benchmarks.peer --out DIR prints a Markdown table, and writes DIR/results.json."""

import argparse
import math
import sys
from pathlib import Path

from termrise.configs.errors import MachineError, UserError
from termrise.envs.folders import claimed, refuse_changes
from termrise.envs.storage import read_record, write_record

from . import table
from .arms import ARMS, Benchmark, finished, shared_keys
from .verdicts import judge


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")
    return number


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peer", description="Race TRL's GRPOTrainer.")
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="recipe keys, for both sides")
    add("--out", type=Path, required=True, metavar="DIR", help="keeps each finished arm; the same command resumes")
    add("--only", nargs="*", choices=ARMS, default=ARMS, metavar="NAME", help=f"any of {', '.join(ARMS)}")
    add("--minutes", type=positive, help="each TRL training's length, in place of 15, or 4 for trl-rsr")
    add("--recipe", default="race", help="termrise's stages, and both sides' model, tasks and limits")
    add("--run", type=Path, metavar="RUN_DIR", help="a finished run of the recipe on this machine, for termrise's arm")
    add("--rates", nargs="+", type=positive, default=(2.5e-5, 5e-5, 1e-4, 2e-4), metavar="LR", help="for the search")
    add("--lr", type=positive, help="TRL's learning rate, in place of the search's and, from RSR-1, the recipe's")
    add(
        "--checkpoints",
        type=int,
        choices=range(1, 16),
        default=3,
        metavar="N",
        help="how often trl and trl-help are scored",
    )
    add(
        "--setups",
        nargs="+",
        choices=[f"{engine}:{rows}" for engine in ("generate", "continuous", "vllm") for rows in (1, 2, 4, 8, 16)],
        default=("generate:4", "generate:8", "continuous:4", "vllm:4"),
        metavar="ENGINE:MICRO_BATCH",
        help="trl-rsr times one step of each, and trains with the fastest; engines are generate, continuous and vllm",
    )
    return parser.parse_args()


def run(options: argparse.Namespace) -> str:
    given, out = options.run and options.run.resolve(), options.out.expanduser().resolve()
    benchmark = Benchmark(
        out,
        options.recipe,
        options.overrides,
        options.rates,
        options.minutes,
        options.lr,
        given,
        options.checkpoints,
        options.setups,
    )
    recipe = benchmark.recipe()
    if recipe.model.lora or "builtin" not in recipe.tasks.path:
        raise UserError(f"{options.recipe}: the race needs the built-in tasks and no model.lora; extend quickstart")
    settings = shared_keys(recipe.model_dump(mode="json"))
    with claimed(out, "benchmark", "--out"):
        if (stored := out / "benchmark.json").exists():
            refuse_changes(read_record(stored), settings, f"--out: {out} holds a benchmark with other settings")
        write_record(stored, settings)
        benchmark.run_arms(options.only)
        results = finished(out)
        verdicts = judge(results)
        write_record(out / "results.json", table.record(results, verdicts))
    return table.markdown(results, verdicts)


if __name__ == "__main__":
    try:
        print(run(parse()))
    except (UserError, MachineError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 3)
