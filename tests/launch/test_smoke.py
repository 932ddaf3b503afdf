"""`termrise train smoke`: the real 135M model through all five stages."""

import itertools
import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from scripted import MODEL, episode, read_lines
from termrise.configs.loader import load_recipe
from termrise.envs.trajectory import Verdict
from termrise.rewards.functions import REWARDS, FamilyStatistics
from termrise.training.algorithms.advantages import explained_variance
from termrise.training.algorithms.batch import Batch
from termrise.training.models.critic import Critic
from termrise.training.models.hardware import open_hardware
from termrise.training.models.packing import Packer


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    result = cli("train", "smoke", cwd=folder)
    assert result.returncode == 0, result.stderr
    yield folder / "runs/smoke"
    shutil.rmtree(folder)  # gigabytes of weights


@pytest.fixture(scope="module")
def stages(run):
    return {stage["name"]: stage for stage in json.loads((run / "summary.json").read_text())["stages"]}


@pytest.fixture
def hardware():
    recipe = load_recipe("smoke")
    with open_hardware(recipe.model, recipe.parallel) as hardware:
        yield hardware


def as_episodes(rows):
    def parts(spans):
        runs = itertools.groupby(spans, lambda span: span["kind"] == "reply")
        return [[token for span in group for token in span["ids"]] for _, group in runs]

    return [episode(*parts(row["segments"][0])) for row in rows]


def test_every_stage_is_evaluated_with_an_interval(run, stages):
    assert list(stages) == ["base", "rsr-1", "rpr-1", "rsr-2", "rpr-2"]
    for stage in stages.values():
        result = stage["eval"]
        assert result["ci95"][0] <= result["pass_rate"] <= result["ci95"][1]
        assert (result["n"], result["errors"], len(result["splits"]["test"]["families"])) == (12, 0, 6)
    first, last = stages["base"]["eval"], stages["rpr-2"]["eval"]
    assert last["vs_base"]["gain"] == pytest.approx(last["pass_rate"] - first["pass_rate"])


def test_every_stage_changes_the_actor_and_plain_transformers_loads_it(run, stages):
    folders = [run / stage["actor"] for stage in stages.values() if stage["actor"]]
    assert all(AutoTokenizer.from_pretrained(folder).chat_template for folder in folders)
    models = (AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32) for name in (MODEL, *folders))
    weights = [model.model.layers[0].mlp.up_proj.weight for model in models]
    assert [torch.equal(*pair) for pair in itertools.pairwise(weights)] == [False] * 4


def test_the_critic_gives_equal_values_before_and_after_rsr_2(run, stages, hardware):
    model = load_recipe("smoke").model
    rows = read_lines(run / "stages/rpr-2/episodes.jsonl")
    rows = [row for row in rows if row["step"] == rows[0]["step"]]
    batch = Batch(as_episodes(rows), Packer(model.micro_batch_tokens, hardware.device))
    before, after, retrained = (
        batch.predict(Critic.load(run / stages[n]["critic"], None, hardware, model))
        for n in ("rpr-1", "rsr-2", "rpr-2")
    )
    assert before.std() > 0
    assert torch.equal(before, after)
    assert not torch.equal(after, retrained)

    # And these are the values that RPR-2 really began with: they give the figure that it logged.
    rewards = [REWARDS["spr"](Verdict(**row["verdict"]), FamilyStatistics(2)) for row in rows]
    targets = torch.tensor(rewards).repeat_interleave(torch.tensor(batch.lengths)).to(hardware.device)
    logged = read_lines(run / "metrics.jsonl")[rows[0]["step"]]
    assert logged["critic/loss"] == pytest.approx(
        torch.stack([part.mean() for part in ((before - targets) ** 2).split(batch.lengths)]).mean().item(), rel=1e-4
    )
    assert logged["explained_variance"] == pytest.approx(explained_variance(before, targets), abs=1e-4)


def test_the_metrics_are_logged(run):
    rows = read_lines(run / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(len(rows)))
    last = [row for row in rows if row["phase"] == "ppo"][-1]
    assert set(last) >= {
        *("pass_rate", "failures_reward_share", "false_completions", "errors", "turns", "logprob_gap", "clip_fraction"),
        *("entropy", "explained_variance", "seconds/rollout", "seconds/critic", "seconds/actor"),
    }
    assert last["logprob_gap"] < 0.1
    assert len(list(run.glob("wandb/offline-run-*/*.wandb"))) == 1


def test_the_sft_data_holds_no_help(run, tokenizer):
    assert "Next: " in tokenizer.decode(
        as_episodes(read_lines(run / "stages/rsr-1/episodes.jsonl"))[-1].segments[0].ids
    )
    texts = [tokenizer.decode(row["input_ids"]) for path in run.glob("stages/*/sft.jsonl") for row in read_lines(path)]
    assert texts
    assert [text for text in texts if any(word in text for word in ("Next:", "Hint:", "FILE", "poem.txt"))] == []


def test_the_same_command_finds_the_run_finished(cli, run):
    before = (run / "summary.json").read_text()
    result = cli("train", "smoke", cwd=run.parents[1])
    assert (result.returncode, "finished already" in result.stderr) == (0, True)
    assert (run / "summary.json").read_text() == before
