"""A run that is cut short, in this process, goes on to what an unbroken one gives."""

import errno
import json
import os
import shutil
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from crashes import EVERY_STEP, after_row, step_of

from benchmarks.kills import contents
from scripted import read_lines
from termrise.configs.errors import MachineError, UserError
from termrise.configs.loader import load_recipe
from termrise.envs.folders import claimed
from termrise.training.ranks import Ranks
from termrise.training.rollout import stream
from termrise.training.run.wandb_logger import WandbLogger
from termrise.training.runner.startup import open_run
from termrise.training.stopping import Stopped

LONGER = ["stages.0.sft={lr: 0.001, batch_size: 2, epochs: 2}", "stages.1.steps=3"]


@contextmanager
def counting(owner, name):
    with patch.object(owner, name, side_effect=getattr(owner, name), autospec=True) as calls:
        yield calls


@pytest.fixture
def unbroken(train, easy_recipe, tiny_folder, tmp_path):
    """The tiny model has dropout, so SFT depends on the random state too."""
    recipe = json.loads(Path(easy_recipe).read_text())
    Path(easy_recipe).write_text(json.dumps(recipe | {"model": recipe["model"] | {"name": str(tiny_folder)}}))
    train(easy_recipe, *LONGER, f"run.dir={tmp_path / 'unbroken'}")
    return tmp_path / "unbroken"


def test_a_crash_after_any_step_changes_nothing_and_wandb_hears_of_each_step_once(train, easy_recipe, unbroken):
    rows, run = read_lines(unbroken / "metrics.jsonl"), unbroken.with_name("run")
    assert {row["phase"] for row in rows} == {"eval", "discovery", "execution", "funnel", "sft", "warmup", "ppo"}
    with counting(WandbLogger, "log") as mirrored, counting(stream, "run_episode") as played:
        for step in range(len(rows)):
            with after_row(step):
                train(easy_recipe, *LONGER, EVERY_STEP)
            assert len(list(run.glob("stages/*/checkpoints/*"))) <= 2
        train(easy_recipe, *LONGER, f"run.dir={run.rename(run.with_name('moved'))}")
    assert contents(run.with_name("moved")) == contents(unbroken)
    assert [call.args[1] for call in mirrored.call_args_list] == list(range(len(rows)))
    assert played.call_count == sum(row.get("episodes", 0) for row in rows)


def test_a_signal_saves_the_step_under_way_and_a_full_disk_leaves_it_whole(train, easy_recipe, unbroken):
    run = unbroken.with_name("run")
    for phase, stage, saved in (("sft", "rsr-1", "step-00000001"), ("ppo", "rpr-1", "step-00000002")):
        with after_row(step_of(unbroken, phase), lambda: os.kill(os.getpid(), signal.SIGTERM), Stopped):
            train(easy_recipe, *LONGER)
        assert os.listdir(run / f"stages/{stage}/checkpoints") == [saved]

    def fill_up(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with patch("safetensors.torch.save", fill_up), pytest.raises(MachineError, match="the disk is full"):
        train(easy_recipe, *LONGER, EVERY_STEP, "checkpoints.keep=1")
    assert os.listdir(run / "stages/rpr-1/checkpoints") == ["step-00000002"]
    train(easy_recipe, *LONGER)
    assert contents(run) == contents(unbroken)


def test_damage_falls_back_to_what_was_saved_before(train, easy_recipe, unbroken, caplog):
    def flip_a_bit(path):
        data = path.read_bytes()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))

    run, last = unbroken.with_name("run"), step_of(unbroken, "ppo", -1)
    with after_row(last):
        train(easy_recipe, *LONGER, EVERY_STEP)
    flip_a_bit(next(run.glob("stages/rpr-1/checkpoints/step-00000003/critic-00000/*.safetensors")))
    with caplog.at_level("INFO"), after_row(last):
        train(easy_recipe, *LONGER, EVERY_STEP)
    assert "step-00000003 is damaged" in caplog.text
    assert "goes on from its checkpoint step-00000002" in caplog.text

    flip_a_bit(run / "stages/rsr-1/actor/model.safetensors")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"format_version": 1, "st')
    train(easy_recipe, *LONGER)
    assert "goes back to before that stage" in caplog.text
    assert sorted(path.name for path in run.glob("damaged/*/*")) == ["rpr-1", "rsr-1"]
    assert contents(run) == contents(unbroken)


def test_without_lockstep_the_finished_part_of_a_batch_comes_back(train, easy_recipe, tmp_path):
    keys = ["run.deterministic=false", "rollout.concurrency=1", "stages=[{kind: rsr, discovery: {attempts: 5}}]"]
    keys += ["stages.0.discovery.scaffolds=plain"]
    seeds = []

    async def three_then_an_outage(job, *arguments, original=stream.run_episode):
        if len(seeds) == 1 + 3:
            seeds.append(None)
            raise MachineError("outage")
        seeds.append(job.seed)
        return await original(job, *arguments)

    with patch.object(stream, "run_episode", three_then_an_outage):
        with pytest.raises(MachineError):
            train(easy_recipe, *keys)
        train(easy_recipe, *keys, "stages.0.sft.lr=0.002")
    assert len(seeds) == 1 + 3 + 1 + 2 + 1
    assert len(read_lines(tmp_path / "run/stages/rsr-1/episodes.jsonl")) == 5


def test_batches_that_were_drawn_ahead_are_neither_skipped_nor_drawn_again(train, easy_recipe, tmp_path):
    keys = [EVERY_STEP, "stages=[{kind: rpr, advantage: grpo, steps: 4, tasks_per_step: 2, rollouts_per_task: 2}]"]
    keys += ["stages.0.max_staleness=2"]
    train(easy_recipe, *keys, f"run.dir={tmp_path / 'unbroken'}")
    with after_row(2):
        train(easy_recipe, *keys)
    train(easy_recipe, *keys)
    resumed, expected = (
        [(row["step"], row["task"]) for row in read_lines(tmp_path / name / "stages/rpr-1/episodes.jsonl")]
        for name in ("run", "unbroken")
    )
    assert resumed == expected


def test_a_pool_that_evolves_and_is_rigged_comes_back(train, easy_recipe, tmp_path):
    rpr = "{kind: rpr, advantage: grpo, steps: 2, tasks_per_step: 2, rollouts_per_task: 2}"
    keys = [
        "tasks={builtin: {train: 2, test: 1, unseen_phrasing: 0, unseen_family: 0}}",
        "rig={rollouts: 2, rounds: 1}",
    ]
    keys += [f"stages=[{{kind: evolve}}, {rpr}, {{kind: rig}}]", "pool={scheduler: lineage}", EVERY_STEP]
    train(easy_recipe, *keys, f"run.dir={tmp_path / 'unbroken'}")
    for phase, nth in (("evolve", 0), ("ppo", 1), ("rig", 0)):
        with after_row(step_of(tmp_path / "unbroken", phase, nth)):
            train(easy_recipe, *keys)
    train(easy_recipe, *keys)
    assert contents(tmp_path / "run") == contents(tmp_path / "unbroken")

    branch = [f"run.dir={tmp_path / 'branch'}", f"run.branch_from={tmp_path / 'run'}", f"stages=[{rpr}]"]
    with after_row(0):
        train(easy_recipe, *keys, *branch)
    shutil.rmtree(tmp_path / "run")
    train(easy_recipe, *keys, *branch)
    assert read_lines(tmp_path / "branch/metrics.jsonl")[1]["pool/tasks"] == 4


def test_a_branch_goes_on_as_its_parent_did_with_its_critic_or_a_fresh_one(train, easy_recipe, tmp_path):
    recipe = json.loads(Path(easy_recipe).read_text())
    first, second = recipe["stages"][1], recipe["stages"][1] | {"critic": {"calibration_steps": 0}}
    train(easy_recipe, f"stages={json.dumps([first, second])}")
    parent = tmp_path / "run/stages"

    def branch(name, stage, *keys):
        keys = [f"run.dir={tmp_path / name}", f"run.branch_from={parent / 'rpr-1'}", *keys]
        train(easy_recipe, f"stages={json.dumps([stage])}", *keys)
        return {key: value for key, value in contents(tmp_path / name).items() if "rpr-2" in key and "tensors" in key}

    expected = {key: value for key, value in contents(tmp_path / "run").items() if "rpr-2" in key and "tensors" in key}
    assert (len(expected), branch("carried", second)) == (3, expected)
    assert branch("fresh", first) != expected
    for key, message in (
        (f"run.branch_from={parent / 'rpr-3'}", 'no finished stage "rpr-3"'),
        (f"run.branch_from={parent / 'base'}", "has no critic"),
        (f"run.branch_from={tmp_path}", "is no finished stage of a run"),
        ("model.lora={rank: 2}", "trained another model"),
        ("tasks.test_share=0.99", "that this one holds out"),
    ):
        with pytest.raises(UserError, match=message):
            branch("refused", second, key)


def test_a_run_directory_is_never_shared_overwritten_or_changed_unawares(train, easy_recipe, tmp_path, caplog):
    def reopen(*overrides):
        with ExitStack() as stack:
            return open_run(stack, load_recipe(easy_recipe, overrides), Ranks()).under_way()

    with after_row(7):
        train(easy_recipe, EVERY_STEP)
    with claimed(tmp_path / "run", "run", ""), pytest.raises(UserError, match="another process is running"):
        reopen()
    with caplog.at_level("INFO"):
        assert reopen("stages.1.steps=9", "rollout.concurrency=3").name == "rpr-1"
    assert "stages.1.steps: was 2, is 9" in caplog.text
    for key, message in (
        ("run.seed=1", r"run\.seed: was 0, is 1"),
        ("stages.0.sft.lr=1", r"stages\.0\.sft\.lr: was 0\.0001, is 1"),
        ("stages.1.actor_lr=0.5", r"(?s)rpr-1 is half done; to start it again remove .*actor_lr: was"),
        (f"run.dir={tmp_path}", "is not a termrise run"),
    ):
        with pytest.raises(UserError, match=message):
            reopen(key)
    (tmp_path / "run/stages/rpr-1/episodes.atif.jsonl").unlink()  # to make room
    with caplog.at_level("INFO"), after_row(7):
        train(easy_recipe, EVERY_STEP)
    assert "goes on from its checkpoint step-00000001" in caplog.text
    for name in ("stages/rpr-1/checkpoints/step-00000001/checksums.json", "summary.json"):
        (tmp_path / "run" / name).write_text('{"format_version": 2}')
        with pytest.raises(UserError, match=f"{name}: has format version 2"):
            train(easy_recipe)


def test_episodes_with_too_great_a_gap_are_not_kept_for_the_resume(train, easy_recipe, tmp_path):
    stage = "stages=[{kind: rpr, advantage: grpo, steps: 1, tasks_per_step: 2, rollouts_per_task: 2}]"
    with pytest.raises(MachineError, match="above max_logprob_gap"):
        train(easy_recipe, stage, "stages.0.max_logprob_gap=1e-30")
    assert os.listdir(tmp_path / "run/stages/rpr-1/journal") == []
