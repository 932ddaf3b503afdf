"""A user's own stage, estimator, loss and reward, as in examples/plugins."""

import json
import logging
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pytest
from crashes import EVERY_STEP, after_row, step_of
from pydantic import BaseModel

from benchmarks.kills import contents
from scripted import read_lines
from termrise import Job, Sampling, SftConfig, examples_of, fine_tune
from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.launch.export.export import export
from termrise.launch.report.page import write_report
from termrise.launch.sweep import Sweep
from termrise.training.rollout.stream import Rollouts
from termrise.training.runner.checks import check_names
from termrise.training.stopping import Stopped
from tiny_models import save_tiny

EXAMPLES = Path(__file__).parents[2] / "examples/plugins"
RPR = {"kind": "rpr", "steps": 1, "tasks_per_step": 2, "rollouts_per_task": 2, "actor_lr": 1e-3}
CRITIC = {"cold_start": True, "warmup_steps": 0, "calibration_steps": 0}


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setitem(sys.modules, "mine", module := ModuleType("mine"))
    return module


def stages(*each):
    return f"stages={json.dumps(each)}"


class Idle:
    class Config(BaseModel):
        times: int = 1
        api_key: str = ""

    def __init__(self, config, context):
        self.config, self.context = config, context

    def run(self, state):
        self.context.recorder.log("idle", {"times": self.config.times, "key_length": len(self.config.api_key)})
        return state


def test_each_example_is_short():
    assert [len(path.read_text().splitlines()) < 40 for path in EXAMPLES.glob("*.py")] == [True] * 4


def test_the_examples_train_resume_and_are_reported(mine, train, easy_recipe, tmp_path):
    own = load_recipe(str(EXAMPLES / "recipe.yaml")).model_dump(mode="json")["stages"]
    whitened = RPR | {"advantage": "my_estimator:whitened", "loss": "my_loss:cispo", "critic": CRITIC}
    keys = [stages(*own, whitened | {"reward": "scripted:effort"}), "stages.0.attempts=3", "stages.0.lr=0.01"]
    found = train(easy_recipe, *keys, f"run.dir={tmp_path / 'unbroken'}")
    assert [(s["name"], s["evaluated"], bool(s["critic"])) for s in found[1:]] == [
        ("rejection_sampling-1", True, False),
        ("rpr-1", True, False),
        ("rpr-2", True, True),
    ]
    rows = read_lines(tmp_path / "unbroken/metrics.jsonl")
    assert [(row["phase"], row.get("episodes")) for row in rows[1:3]] == [("sampling", 3), ("sft", None)]
    assert [row["reward"] for row in rows if row["phase"] == "ppo"] == [2, 2, 2]
    with after_row(step_of(tmp_path / "unbroken", "eval", 1), lambda: os.kill(os.getpid(), signal.SIGTERM), Stopped):
        train(easy_recipe, *keys, EVERY_STEP)
    train(easy_recipe, *keys)
    assert contents(tmp_path / "run") == contents(tmp_path / "unbroken")

    sys.path.remove(str(EXAMPLES))
    for name in ("my_stage", "my_estimator", "my_loss"):
        del sys.modules[name]
    export(tmp_path / "run", tmp_path / "out", "model")
    assert "RejectionSampling" in (tmp_path / "out/README.md").read_text()
    assert "rejection_sampling-1" in write_report([tmp_path / "run"]).read_text()
    train(easy_recipe, "stages=[]", f"run.branch_from={tmp_path / 'run'}", f"run.dir={tmp_path / 'branch'}")


def test_our_own_parts_give_the_same_when_they_are_named_as_plug_ins(mine, train, easy_recipe, tmp_path):
    ours = "termrise.training"
    plain = RPR | {"critic": CRITIC, "reward": "scripted:effort", "gamma": 0.9}
    named = plain | {
        "kind": "mine:Rpr",
        "advantage": f"{ours}.algorithms.advantages:gae",
        "loss": f"{ours}.algorithms.losses:ppo",
    }
    mine.Rpr = sys.modules[f"{ours}.stages.rpr.stage"].RprStage
    train(easy_recipe, stages(plain), f"run.dir={tmp_path / 'plain'}")
    train(easy_recipe, stages(named))
    first, second = ({k: v for k, v in contents(tmp_path / run).items() if "tensors" in k} for run in ("plain", "run"))
    assert (len(first), first) == (3, second)


def test_an_estimator_a_loss_and_a_reward_get_what_they_ask_for(mine, train, easy_recipe, tmp_path):
    seen = []
    mine.reward = lambda verdict, family, *, trajectory: seen.append(trajectory) or 1
    mine.estimator = lambda batch, config: batch.rewards * config.gamma * 2
    mine.loss = lambda logprobs, old_logprobs, advantages: advantages * (logprobs - old_logprobs + 5)
    keys = {"reward": "mine:reward", "advantage": "mine:estimator", "loss": "mine:loss", "gamma": 0.5}
    train(easy_recipe, stages(RPR | keys | {"length_penalty": 0.5}))
    row = next(row for row in read_lines(tmp_path / "run/metrics.jsonl") if row["phase"] == "ppo")
    episode = read_lines(tmp_path / "run/stages/rpr-1/episodes.jsonl")[-1]
    assert (seen[-1].turn_tokens, len(seen[-1].turns), row["reply_tokens"]) == ((4, 4), 2, 8)
    assert seen[-1].context_tokens == max(sum(len(span["ids"]) for span in spans) for spans in episode["segments"])
    assert row["reward"] == pytest.approx(1 + 0.5 * 4 / (4 + 8))
    assert row["actor/loss"] == pytest.approx(5 * row["reward"], rel=1e-3)


def test_a_stage_that_leaves_the_actor_is_not_evaluated_and_its_secret_is_not_stored(
    mine, train, easy_recipe, tmp_path
):
    mine.Idle = Idle
    found = train(easy_recipe, stages({"kind": "mine:Idle", "api_key": "opensesame"}), "stages.0.times=3", "steer=null")
    assert (found[1]["name"], found[1]["evaluated"], found[1]["rolled_back"]) == ("idle-1", False, False)
    row = read_lines(tmp_path / "run/metrics.jsonl")[-1]
    assert (row["times"], row["key_length"]) == (3, 10)
    assert [path for path in (tmp_path / "run").rglob("*.json*") if "opensesame" in path.read_text()] == []


def test_a_model_from_elsewhere_becomes_the_runs_own(mine, train, easy_recipe, tmp_path, tiny_folder, tokenizer):
    other = Path(save_tiny("llama", tmp_path / "other", tokenizer))
    mine.Swap = type("Swap", (Idle,), {"run": lambda self, state: replace(state, actor=other)})
    found = train(easy_recipe, stages({"kind": "mine:Swap"}, RPR | {"advantage": "grpo"}))
    assert (found[1]["actor"], found[1]["evaluated"], found[1]["weights_version"]) == ("stages/swap-1/actor", True, 1)
    assert (tmp_path / "run/stages/swap-1/actor/checksums.json").exists()


def test_the_same_seeds_are_played_again_with_other_settings_or_weights(mine, train, easy_recipe, monkeypatch):
    played, episode = [], Rollouts.episode

    def run(self, state):
        context = self.context
        task = context.pool.draw(1, 0)[0]

        def examples():
            for temperature in (0.25, 0.5, 0.25):
                yield from examples_of(context.collector.play([Job(task, 77, Sampling(temperature))]))

        state = fine_tune(state, SftConfig(), context, examples)
        context.collector.play([Job(task, 77, Sampling(0.25))])
        return state

    monkeypatch.setattr(Rollouts, "episode", lambda self, job: played.append(job) or episode(self, job))
    mine.Again = type("Again", (Idle,), {"run": run})
    train(easy_recipe, stages({"kind": "mine:Again"}))
    assert [job.sampling.temperature for job in played if job.seed == 77] == [0.25, 0.5, 0.25]


def test_a_stages_keys_are_stored_in_one_order_and_only_secrets_are_masked(mine, tmp_path):
    class Config(BaseModel):
        skip: dict[str, set[str]] = {"a": set("qwertyuiop")}
        sort_key: str = ""
        wandb_key: str = ""
        apiKey: str = ""

    mine.Sorts = type("Sorts", (Idle,), {"Config": Config})
    stage = stages({"kind": "mine:Sorts", "wandb_key": "f00d4b1d99"})
    recipe = load_recipe("smoke", [stage, "stages.0.sort_key=pass_rate", "stages.0.apiKey=word"])
    kept = {"kind": "mine:Sorts", "skip": {"a": sorted("qwertyuiop")}, "sort_key": "pass_rate"}
    assert recipe.model_dump(mode="json")["stages"] == [kept | {"wandb_key": "***", "apiKey": "***"}]
    varied = ["stages.0.sort_key=pass_rate", "stages.0.apiKey=word", "stages.0.wandb_key=c0ffee123"]
    [(folder, _)] = (sweep := Sweep("smoke", [stage], varied, [0], tmp_path)).runs()
    assert list(sweep.settings()) == [folder.parent.name]
    assert folder.parent.name.startswith("stages.0.sort_key=pass_rate,stages.0.apiKey=___,stages.0.wandb_key=___-")


class NoConfig:
    def run(self, state):
        return state


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"kind": "absent:Stage"}, r'stages\[0\]: kind: cannot load "absent:Stage".*PYTHONPATH'),
        ({"kind": "mine:NoConfig"}, r'"mine:NoConfig" is not a stage.*Config.*run\(self, state\)'),
        ({"kind": "mine:NoState"}, r'"mine:NoState" is not a stage \(too many'),
        ({"kind": "mine:Idle", "time": 2}, 'time: is no key of mine:Idle; did you mean "times"'),
        ({"kind": "mine:Idle", "times": "x"}, r"stages\[0\].times: expected a whole number"),
        ({"kind": "Idle"}, "unknown stage.*module:Name"),
        (RPR | {"advantage": "gea"}, 'advantage: unknown name "gea"; did you mean "gae"'),
        (RPR | {"advantage": "mine:two"}, r'advantage: "mine:two" cannot be called.*f\(batch\).*values and config'),
        (RPR | {"advantage": "my_estimator:whitened", "steps": 9}, "cold_start: no earlier stage leaves a critic"),
        (RPR | {"advantage": "grpo", "loss": "mine:two"}, r"f\(logprobs, old_logprobs, advantages\)"),
        (RPR | {"advantage": "grpo", "loss": "mine:twoo"}, 'loss: cannot load "mine:twoo".*did you mean "two"'),
    ],
)
def test_a_wrong_plug_in_is_named_with_what_was_expected(stage, message, mine):
    mine.Idle, mine.NoConfig, mine.two = Idle, NoConfig, lambda a, b: 0
    mine.NoState = type("NoState", (Idle,), {"run": lambda self: None})
    with pytest.raises(UserError, match=f"(?s)^(command line|/.*yaml): .*{message}"):
        load_recipe("smoke", [stages(stage)])


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"kind": "mine:Forgets"}, "returned None; make its run return the state"),
        ({"kind": "mine:Fails"}, r"fails-1.* raised ZeroDivisionError.*test_plugins.py, line \d+"),
        ({"kind": "mine:Counts"}, 'has a "step" already; give your metric another name'),
        ({"kind": "mine:Twice"}, "fine_tune was called twice; list the stage once for each round"),
        (RPR | {"advantage": "mine:short"}, "one for each of the 4 episodes or of the 32 generated tokens"),
        (RPR | {"advantage": "grpo", "loss": "mine:mean"}, "one loss for each of the"),
    ],
)
def test_a_plug_in_that_goes_wrong_later_is_named_too(stage, message, mine, train, easy_recipe):
    mine.Forgets = type("Forgets", (Idle,), {"run": lambda self, state: None})
    mine.Fails = type("Fails", (Idle,), {"run": lambda self, state: 1 / 0})
    mine.Counts = type("Counts", (Idle,), {"run": lambda self, state: self.context.recorder.log("a", {"step": 1})})
    twice = {"run": lambda self, state: [fine_tune(state, SftConfig(), self.context, list) for _ in range(2)]}
    mine.Twice = type("Twice", (Idle,), twice)
    mine.short, mine.mean = lambda batch: batch.rewards[1:], lambda new, old, advantages: new.mean()
    with pytest.raises(UserError, match=message):
        train(easy_recipe, stages(stage))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_reward_that_prefers_failure_gets_a_warning(sign, mine, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("termrise"), "handlers", [caplog.handler])
    mine.reward = lambda verdict, family: sign * verdict.success
    check_names(load_recipe("smoke", ["stages.1.reward=mine:reward"]))
    assert ("would teach the model to fail" in caplog.text) == (sign < 0)


def test_a_dry_run_lists_a_stage_with_its_defaults_and_a_budget_refuses_it(cli):
    result = cli("train", EXAMPLES / "recipe.yaml", "--dry-run", env={"PYTHONPATH": str(EXAMPLES)})
    assert "rejection_sampling-1: your own stage, my_stage:RejectionSampling" in result.stdout
    assert "temperature: 1.0\n  lr: 1.0e-05" in result.stdout
    result = cli("train", EXAMPLES / "recipe.yaml", "steer.max_minutes=5", env={"PYTHONPATH": str(EXAMPLES)})
    assert (result.returncode, "chooses only among the built-in stages" in result.stderr) == (2, True)
