"""Two real ranks give what one process gives."""

import json
from functools import cache

import pytest
import torch

import updates
from termrise.training.ranks import Ranks
from tiny_models import save_tiny

LORA, RECOMPUTE = {"lora": {"rank": 2}}, {"activations": "recompute"}
EVERYWHERE = {
    "plain": ("llama", {}),
    "lora": ("qwen3", {"model": LORA | RECOMPUTE}),
    "experts": ("qwen3_moe", {"model": RECOMPUTE | {"freeze_embeddings": True, "freeze_layers": 1}}),
    "hybrid": ("qwen3_5", {"model": {"activations": "offload"}}),
}
ZERO = {
    "tiled": ("qwen3", {"model": {"activations": "offload"}, "parallel": {"mlp_tiles": 4}}),
    "tiled-experts": ("qwen3_moe", {"parallel": {"mlp_tiles": 2}}),
    "offloaded": ("qwen3", {"parallel": {"offload": "optimizer"}}),
    "bf16": ("llama", {"model": RECOMPUTE | {"precision": "bf16"}, "parallel": {"mlp_tiles": 2}}),
    "bf16-lora": ("llama", {"model": LORA | RECOMPUTE | {"precision": "bf16"}}),
}
SPLIT = {"sequence_parallel": 2}
SEQUENCES = {
    "split": ("llama", {"parallel": SPLIT}),
    "split-one-key": ("qwen2", {"model": LORA | {"activations": "offload"}, "parallel": SPLIT | {"mlp_tiles": 2}}),
    "split-hybrid": ("qwen3_5", {"model": RECOMPUTE, "parallel": SPLIT}),
}
IDLE = ("lora", "hybrid", "offloaded")
CASES = {
    "ddp": EVERYWHERE,
    "zero2": EVERYWHERE | ZERO | {"split": SEQUENCES["split"]},
    "zero3": EVERYWHERE | ZERO | SEQUENCES | {"all-offloaded": ("llama", {"parallel": {"offload": "all"}})},
}
MARKS = {"ddp": (), "zero2": pytest.mark.integration, "zero3": (pytest.mark.integration, pytest.mark.slow)}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda kind: save_tiny(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="module")
def results_of(tmp_path_factory, folder_of, launch):
    @cache
    def run(strategy):
        out = tmp_path_factory.mktemp(strategy)
        cases = {}
        for name, (kind, keys) in CASES[strategy].items():
            parallel = {"strategy": strategy, "offload_idle": strategy != "zero3" and name in IDLE}
            cases[name] = folder_of(kind), keys | {"parallel": keys.get("parallel", {}) | parallel}
        return out, launch("torchrun", updates.__file__, out, json.dumps(cases))

    return run


@pytest.mark.parametrize(
    ("strategy", "case"),
    [pytest.param(strategy, case, marks=MARKS[strategy]) for strategy, cases in CASES.items() for case in cases],
)
def test_two_ranks_give_the_gradients_and_weights_of_one(strategy, case, results_of, folder_of, cpu):
    out, process = results_of(strategy)
    assert (out / f"{case}-1.pt").exists(), process.stderr[-6000:]
    first, second = (torch.load(out / f"{case}-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)

    kind, keys = CASES[strategy][case]
    what_is_trained = {key: value for key, value in keys.get("model", {}).items() if key.startswith(("lora", "freeze"))}
    expected = updates.run_updates(updates.recipe_of(folder_of(kind), {"model": what_is_trained}), cpu)
    gradients = [part["sft"]["gradients"] + part["ppo"]["gradients"] for part in (first, expected)]
    assert len(gradients[0]) == len(gradients[1]) == 2 + 2 * (3 + 3)
    if "bf16" in case:
        distances = list(map(updates.distance, *gradients))
        assert max(distances[index] for index in (0, 2, 5)) < 0.05  # each model's first; later ones have drifted apart
        assert max(distances) < 0.3
    else:
        torch.testing.assert_close(first, expected, atol=2e-5, rtol=1e-3)


def test_ranks_get_even_shares_of_the_tokens():
    costs = [900, 10, 500, 400, 30, 20, 850, 60]
    shares = [Ranks(rank, 3).share(costs) for rank in range(3)]
    assert sorted(index for share in shares for index in share) == list(range(8))
    assert sorted(sum(costs[index] for index in share) for share in shares) == [920, 920, 930]
