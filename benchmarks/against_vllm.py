"""The in-process sampler against a vLLM server, on the same episodes and cores. Target: at least as fast."""

import tempfile
from functools import partial
from pathlib import Path

from termrise.configs.loader import load_recipe
from termrise.training.models.actor import load_model, load_tokenizer
from termrise.training.samplers.in_process import InProcessSampler
from termrise.training.samplers.vllm.sampler import open_vllm

from .sampler import play_all

VLLM_PYTHON = Path(__file__).parents[1] / "build/vllm/bin/python"


def run(workload):
    if not VLLM_PYTHON.exists():
        return {"skipped": "needs `make build/vllm/.installed`"}
    hardware, conversations, name = workload.hardware, workload.conversations, workload.model
    recipe = load_recipe(None, [f"model.name={name}", "rollout.sampler=vllm", f"vllm.python={VLLM_PYTHON}"])
    own = InProcessSampler(load_model(name, hardware.dtype).to(hardware.device), 32768, lockstep=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_vllm(recipe, name, load_tokenizer(name), 2048, hardware, Path(folder)) as served,
    ):

        def ours(conversations):
            play_all(own, conversations)
            own._decoder.clear()  # as new weights would

        def theirs(conversations):
            play_all(served, conversations)
            with served._paused():  # which does the same
                pass

        for contender in (ours, theirs):
            contender([parts[:2] for parts in conversations[:4]])
        seconds = workload.seconds(partial(ours, conversations), partial(theirs, conversations), rounds=3)
    return {"termrise_s": seconds[0], "vllm_s": seconds[1], "ratio": seconds[1] / seconds[0]}
