"""The share of a GPU's bf16 peak that a 1.5B-parameter update at 8,192 tokens reaches. Target: 40%."""

import random
import tempfile

import torch

from termrise.launch.sizing.shape import read_shape

from .steps import packed_step
from .workload import save_random

SIZES = {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12, "num_key_value_heads": 2}
SIZES |= {"num_hidden_layers": 28, "vocab_size": 151936}
# Dense bf16, from the maker's data sheets. The first name that the card's contains counts.
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def run(workload):
    if workload.hardware.device.type != "cuda":
        return {"skipped": "needs a GPU"}
    card = torch.cuda.get_device_name()
    peak = workload.peak_tflops or next((tflops for name, tflops in _PEAK_TFLOPS.items() if name in card), None)
    tflops = measure_tflops(workload, SIZES, 8192)
    return {"tflops": tflops, "share_of_peak": tflops / peak if peak else "unknown; give --peak-tflops"}


def measure_tflops(workload, sizes, tokens, episodes=8):
    """Counts only what the model needs: causal attention as half, and no recomputation. Half the tokens are replies."""
    rng = random.Random(0)
    halves = [[rng.choices(range(sizes["vocab_size"]), k=tokens // 2) for _ in range(2)] for _ in range(episodes)]
    with tempfile.TemporaryDirectory() as folder:
        shape = read_shape(save_random(folder, **sizes))
        step = packed_step(folder, workload.hardware, tokens)
        step(halves)
        (seconds,) = workload.seconds(lambda: step(halves), rounds=3)
    per_token = 6 * (shape.layer_parameters + shape.embedding / 2 + shape.layers * shape.query_width * tokens)
    return episodes * tokens * per_token / seconds / 1e12
