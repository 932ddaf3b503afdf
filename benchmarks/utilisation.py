"""The share of the machine's peak that an update reaches, counting only the arithmetic that is needed.

On a GPU it is a 1.5B-parameter model at 8,192 tokens, against the card's bf16 peak. Target: 40%. On a CPU it is the
135M model, and four layers of the 1.5B shape, against the fastest matrix product that it measures. Target: 60%.
"""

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
        return _on_a_cpu(workload)
    with tempfile.TemporaryDirectory() as folder:
        tflops, _ = update_tflops(workload, save_random(folder, **SIZES), 8192, 8)
    peak = workload.peak_tflops or card_peak_tflops()
    return {"tflops": tflops, "share_of_peak": tflops / peak if peak else "unknown; give --peak-tflops"}


def _on_a_cpu(workload):
    def product_tflops(size):
        left, right = torch.randn(2, size, size).to(workload.hardware.dtype)
        return 2 * size**3 / min(workload.seconds(*[lambda: left @ right.T] * 8, rounds=1)) / 1e12

    peak = max(map(product_tflops, (1024, 2048, 4096)))
    with tempfile.TemporaryDirectory() as folder:
        wide = save_random(folder, **SIZES | {"num_hidden_layers": 4, "vocab_size": 32000})
        small, large = (update_tflops(workload, model, 256, 32, 2048)[0] for model in (workload.model, wide))
    return {"peak_tflops": peak, "share_135m": small / peak, "share_1.5b_layers": large / peak}


def card_peak_tflops():
    return next((tflops for name, tflops in _PEAK_TFLOPS.items() if name in torch.cuda.get_device_name()), None)


def update_tflops(workload, model, tokens, episodes, budget=0):
    """And tokens a second. Causal attention counts as half, and recomputation not at all. Half is replies."""
    rng, shape = random.Random(0), read_shape(model)
    halves = [[rng.choices(range(shape.vocabulary), k=tokens // 2) for _ in range(2)] for _ in range(episodes)]
    step = packed_step(model, workload.hardware, budget or tokens)
    step(halves)
    (seconds,) = workload.seconds(lambda: step(halves), rounds=3)
    per_token = 6 * (shape.layer_parameters + shape.embedding / 2 + shape.layers * shape.query_width * tokens)
    return episodes * tokens * per_token / seconds / 1e12, episodes * tokens / seconds
