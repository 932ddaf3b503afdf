"""What only a GPU can show. These skip without one."""

from dataclasses import replace

import pytest
import torch

import updates
from scripted import VLLM_PYTHON, episode, read_lines
from termrise.configs.scale import ParallelConfig
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import Actor, load_model
from termrise.training.models.hardware import Hardware
from termrise.training.models.learner import Learner
from termrise.training.models.packing import Packer
from termrise.training.models.weights import Weights
from termrise.training.samplers.in_process import InProcessSampler
from tiny_models import actor_from, disturb, logprob_gaps, sampled_episodes, save_tiny

GPUS = torch.cuda.device_count()
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="needs a GPU")]
two_gpus = pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
CUDA = Hardware(torch.device("cuda", 0), torch.bfloat16)
VLLM = ["rollout.sampler=vllm", f"vllm.python={VLLM_PYTHON}", "vllm.memory_share=0.3"]
SHARED = [*VLLM, "vllm.share_gpus=true", "parallel.offload_idle=true", "parallel.ranks=1"]


@pytest.mark.parametrize("activations", ["keep", "recompute", "offload"])
@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "qwen3_5"])
def test_gradients_in_bf16_are_the_cpus(kind, activations, cpu, tmp_path):
    folder = save_tiny(kind, tmp_path)
    recipe = updates.recipe_of(folder, {"model": {"activations": activations, "micro_batch_tokens": 512}})
    ours, expected = (updates.run_ppo(recipe, hardware)["gradients"] for hardware in (CUDA, cpu))
    assert max(map(updates.distance, ours, expected)) < 0.15


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "qwen3_5"])
def test_the_in_process_sampler_follows_the_trainer(kind, tmp_path):
    folder = save_tiny(kind, tmp_path)
    model, sampler = actor_from(folder, CUDA), InProcessSampler(load_model(folder, CUDA.dtype).cuda(), 256, False)
    disturb(model)
    sampler.load(Weights(model, CUDA.ranks), sampler.version + 1)
    assert logprob_gaps(model, sampled_episodes(sampler, [[5, 6, 7], [5, 6, 8]]), CUDA).mean() < 0.1


def test_an_idle_model_leaves_the_gpu(tmp_path):
    hardware = replace(CUDA, parallel=ParallelConfig(offload_idle=True))
    actor = Actor(actor_from(save_tiny("llama", tmp_path), hardware), hardware)
    learner = Learner(actor, hardware, [{"params": actor.parameters(), "lr": 1e-3}])
    (minibatch,) = Batch([episode([5], [6, 7])], Packer(0, hardware.device)).minibatches(1)
    for _ in range(2):
        with learner.resident():
            assert learner.step(minibatch.packs, lambda pack: learner.model(pack)[0].sum())
        moments = [tensor for state in learner._optimizer.state.values() for tensor in state.values()]
        assert not any(tensor.is_cuda for tensor in (*actor.parameters(), *moments))


@pytest.mark.integration
@pytest.mark.parametrize(
    "keys",
    [
        pytest.param(SHARED, id="shared"),
        pytest.param([*SHARED, "model.lora.rank=8"], id="shared-lora"),
        pytest.param(["parallel.strategy=zero3", "parallel.ranks=2"], id="zero3", marks=two_gpus),
        pytest.param([*VLLM, "parallel.ranks=1", "stages.1.max_staleness=1"], id="overlap", marks=two_gpus),
        pytest.param([*VLLM, "parallel.ranks=1", "vllm.sync=nccl"], id="nccl", marks=two_gpus),
    ],
)
@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "qwen3_5"])
def test_a_run_keeps_sampler_and_trainer_together(kind, keys, cli, easy_recipe, tokenizer, tmp_path):
    if "vllm.sync=nccl" in keys:
        pytest.importorskip("vllm", reason="needs vLLM beside the trainer")
    model = save_tiny(kind, tmp_path / "model", tokenizer)
    result = cli("train", easy_recipe, f"model.name={model}", "model.device=cuda", "model.precision=bf16", *keys)
    assert result.returncode == 0, result.stderr
    rows = [row for row in read_lines(tmp_path / "run/metrics.jsonl") if row["phase"] == "ppo"]
    assert [row["logprob_gap"] < 0.1 for row in rows] == [True, True]
