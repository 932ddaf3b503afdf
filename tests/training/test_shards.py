"""Each rank writes its own share of a checkpoint, and any number of ranks and any strategy can read it."""

import pytest
import resharding
import torch

from termrise.training.models.shards import Shards
from termrise.training.ranks import Ranks
from tiny_models import save_tiny


def contents(folder):
    return {key: value for part in folder.iterdir() for key, value in Shards(Ranks()).load(part).items()}


@pytest.mark.parametrize(
    "strategies", [["ddp"], pytest.param(["zero2", "zero3", "zero3-kept"], marks=pytest.mark.integration)]
)
def test_several_ranks_go_on_from_one_ranks_checkpoint_and_each_writes_its_share(strategies, launch, tmp_path):
    model, first = save_tiny("llama", tmp_path / "model"), tmp_path / "first/stepped"
    resharding.go_on(model, "ddp", None, first.parent)
    resharding.go_on(model, "ddp", first, tmp_path / "alone")
    process = launch("torchrun", resharding.__file__, model, first, tmp_path, *strategies)
    assert process.returncode == 0, process.stderr[-6000:]
    for out in (tmp_path / strategy for strategy in strategies):
        torch.testing.assert_close(contents(out / "restored"), contents(first), atol=0, rtol=0)
        torch.testing.assert_close(contents(out / "stepped"), contents(tmp_path / "alone/stepped"), atol=1e-4, rtol=0)
        sizes = [sum(path.stat().st_size for path in out.glob(f"stepped/*/shard-0000{rank}-*")) for rank in (1, 2)]
        assert (len(list(out.glob("stepped/*"))) > 1, sizes[0] / sum(sizes)) == (True, pytest.approx(0.5, abs=0.02))
