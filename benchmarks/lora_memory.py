"""python -m benchmarks.lora_memory --out DIR [KEY=VALUE]...: the peak memory of a short LoRA run of SmolLM3-3B.

Target: under 10 GB, where the weights are 6.2 GB. The run is whole: it evaluates, takes a PPO step with a critic, saves
the merged model, and evaluates that. Its reward is the replies' length, so that the step has a gradient.

On a CPU without bf16 instructions, torch's bf16 products would take days. `--widen` computes them in fp32, a block at a
time. Every tensor that termrise holds keeps its type and size.
"""

import argparse
import json
import resource
from pathlib import Path

import torch

import termrise
from termrise.configs.loader import load_recipe

RECIPE = {
    "model": {"name": "HuggingFaceTB/SmolLM3-3B", "precision": "bf16", "lora": {"rank": 16}},
    "tasks": {"builtin": {"train": 8, "test": 2, "unseen_phrasing": 0, "unseen_family": 0}},
    "rollout": {"thinking": "off", "max_turns": 2, "max_reply_tokens": 48},
    "wandb": {"mode": "disabled"},
    "stages": [
        {
            **{"kind": "rpr", "steps": 1, "tasks_per_step": 8, "reward": "benchmarks.gpu_check.parts:by_length"},
            "critic": {"cold_start": True, "warmup_steps": 0, "calibration_steps": 0},
        }
    ],
}

_BLOCK = 2048


def widened_product(left, right):
    if left.dtype != torch.bfloat16:
        return torch.mm(left, right, out=left.new_empty(0))
    total = torch.zeros(len(left), right.shape[1])
    for inner, rows in zip(left.float().split(_BLOCK, 1), right.split(_BLOCK), strict=True):
        for part, block in zip(total.split(_BLOCK // 4, 1), rows.split(_BLOCK // 4, 1), strict=True):
            part.addmm_(inner, block.float())
    return total.bfloat16()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lora_memory")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder for the run")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--widen", action="store_true", help="for a CPU without bf16 instructions")
    options = parser.parse_args()
    kernels = torch.library.Library("aten", "IMPL")
    if options.widen:
        kernels.impl("mm", widened_product, "CPU")
    termrise.train(load_recipe(None, [f"run.dir={options.out}", *options.overrides], RECIPE))
    (row,) = (
        r for r in map(json.loads, Path(options.out, "metrics.jsonl").read_text().splitlines()) if r["phase"] == "ppo"
    )
    step = {name: row[name] for name in ("pass_rate", "reply_tokens", "logprob_gap", "actor/grad_norm")}
    print(json.dumps({"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, **step}))
