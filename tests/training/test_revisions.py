import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hub import files_of, serve_hub
from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.training.runner.checks import check_model


def test_a_model_may_be_named_from_home_or_with_a_revision(tmp_path, monkeypatch):
    def model(*keys):
        check_model(recipe := load_recipe("smoke", keys))
        return recipe.model.source

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "model@2").mkdir()
    (tmp_path / "model@2/config.json").touch()
    assert model("model.name=~/model@2") == f"{tmp_path}/model@2"
    assert model("model.name=org/m", "model.revision=refs/pr/1") == "org/m@refs/pr/1"
    assert model("model.name=hf://org/m@refs/pr/1") == "org/m@refs/pr/1"
    with pytest.raises(UserError, match="is a folder, which has none"):
        model("model.name=~/model@2", "model.revision=v1")
    with pytest.raises(UserError, match="give only one"):
        model("model.name=org/m@v2", "model.revision=v1")


def test_a_resume_and_a_branch_keep_to_the_commit_that_a_run_began_with(easy_recipe, tmp_path):
    """In a process of its own, since the Hub's client reads its address when it is imported."""
    env = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf/hub")}
    result = subprocess.run([sys.executable, __file__, easy_recipe], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr[-3000:]


def train_while_the_branch_moves(hub, source):
    import torch

    from termrise.launch.sizing.shape import read_shape
    from termrise.training.models.hardware import Hardware
    from termrise.training.models.revision import pin_model
    from termrise.training.runner import runner
    from termrise.training.runner.checks import check_recipe
    from termrise.training.samplers.vllm.sampler import _reloadable

    def recipe(*keys):
        return load_recipe(source, ["model.name=org/tiny", "model.revision=dev", "model.lora.rank=2", *keys])

    def train(*stages):
        given = recipe(f"stages={json.dumps(stages)}")
        runner.train(given, check_recipe(given), Hardware(torch.device("cpu"), torch.float32))

    folder = Path(source).parent
    began = hub.push("org/tiny", files := files_of(folder / "llama"), "dev")
    hub.push("org/tiny", unloadable := {"config.json": "{}"}, "main")
    chat = {"prompt": "hi", "completion": "ok"}
    hub.push("datasets/org/chats", {"chats.jsonl": json.dumps(chat)}, "v1")
    train(sft := {"kind": "sft", "data": "org/chats@v1"})
    assert read_shape(recipe().model.source).layers == json.loads(files["config.json"])["num_hidden_layers"]
    moved = hub.push("org/tiny", unloadable, "dev")
    train(sft, sft)
    assert json.loads((folder / "run/stages/sft-2/actor/adapter/adapter_config.json").read_text())["revision"] == began

    branch = f"run.branch_from={folder}/run/stages/sft-1"
    assert pin_model(recipe(branch), folder / "new").model.commit == began
    assert pin_model(recipe(), folder / "new").model.commit == moved
    with pytest.raises(UserError, match=f"trained the commit {began}"):
        pin_model(recipe(branch, "model.revision=main"), folder / "new")
    with pytest.raises(UserError, match='has no revision "nope"'):
        pin_model(recipe("model.revision=nope"), None)
    handed = _reloadable(recipe().model.at(began), folder / "shared")
    assert Path(handed, "model.safetensors").read_bytes() == files["model.safetensors"]
    assert _reloadable(recipe().model.at(moved), folder / "shared") == "org/tiny"


if __name__ == "__main__":
    with serve_hub() as served:
        assert "huggingface_hub" not in sys.modules
        os.environ["HF_ENDPOINT"] = served.url
        train_while_the_branch_moves(served, sys.argv[1])
