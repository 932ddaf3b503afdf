"""python -m benchmarks [NAME]... prints one JSON object for each benchmark."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
import transformers

from termrise.configs.model import ModelConfig
from termrise.configs.scale import ParallelConfig
from termrise.training.models.hardware import open_hardware, release_memory

from . import against_vllm, memory, overlap, sampler, update, utilisation
from .workload import MODEL, Workload

BENCHMARKS = {
    module.__name__.rpartition(".")[2]: module
    for module in (update, sampler, against_vllm, overlap, memory, utilisation)
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--random-weights", action="store_true", help="build the model instead of downloading it")
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto")
    parser.add_argument("--peak-tflops", type=float, help="the card's dense bf16 peak, if it is not a known one")
    parser.add_argument(
        "--episodes",
        type=Path,
        default=Path("build/benchmark-episodes.json"),
        help="recorded if missing; bring it along to a host that has no sandbox or no download",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with open_hardware(ModelConfig(name=MODEL, precision=options.precision), ParallelConfig()) as hardware:
        cuda = hardware.device.type == "cuda"
        machine = torch.cuda.get_device_name() if cuda else f"{torch.get_num_threads()} CPU cores"
        workload = Workload(hardware, options.random_weights, options.episodes, options.peak_tflops)
        for name in options.names or BENCHMARKS:
            with redirect_stdout(sys.stderr):
                result = BENCHMARKS[name].run(workload)
            rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in result.items()}
            print(json.dumps({"benchmark": name, "on": f"{machine}, {hardware}", **rounded}), flush=True)
            release_memory()


if __name__ == "__main__":  # the memory benchmark's processes import this again
    main()
