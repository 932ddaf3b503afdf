import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from benchmarks.ablations.outcomes import Result, keep, kept
from benchmarks.ablations.plan import COMPARISONS, PARENTS, recipe_of, with_forebears
from benchmarks.ablations.running import lanes, run_all
from benchmarks.ablations.table import contrast, table
from benchmarks.ablations.task_sets import four_steps
from termrise.configs.loader import load_recipe, shipped
from termrise.envs.folders import differences
from termrise.envs.tasks.read import read_task


def passing(count, n=100):
    return Result({f"task-{index}": index < count for index in range(n)}, 64)


def test_differences_are_paired_and_seeds_that_disagree_widen_what_can_be_detected():
    alike = contrast([(passing(60), passing(50))] * 3)
    apart = contrast([(passing(count), passing(50)) for count in (50, 60, 70)])
    assert (alike["gain"], apart["gain"]) == pytest.approx((0.1, 0.1))
    assert apart["by_seed"] == pytest.approx([0, 0.1, 0.2])
    assert apart["over_seeds"] == pytest.approx([0.1 - 0.2484, 0.1 + 0.2484], abs=1e-4)
    assert (alike["detectable"], apart["detectable"]) == pytest.approx((0.087, 0.310), abs=1e-3)


def test_every_arm_is_shipped_and_none_that_has_not_run_gets_a_figure(tmp_path):
    arms = {arm for each in COMPARISONS.values() for side in each.sides for arm in with_forebears(side.arm)}
    assert set(map(recipe_of, arms)) == {"quickstart", *(name for name in shipped() if name.startswith("ablations/"))}
    assert table(tmp_path, COMPARISONS).count("not run") == len(COMPARISONS)


def test_seeds_that_were_kept_apart_make_one_table(tmp_path):
    keep(tmp_path / "seed-0.json", {"reward": [passing(60), passing(50)]})
    keep(tmp_path / "seed-0.json", {"critic": [passing(30), passing(35)]})
    keep(tmp_path / "seed-1.json", {"reward": [passing(70), passing(50)]})
    reward, critic = table(tmp_path, ["reward", "critic"]).splitlines()[2:]
    assert "| 65.0%, 50.0% | 64, 64 | +15.0 (" in reward and "| +10.0 +20.0 (" in reward
    assert "| -5.0 | needs two seeds |" in critic


def test_each_set_of_tasks_is_compared_on_its_own(tmp_path):
    longer = [Result({"four": passed}, 64) for passed in (True, False)]
    keep(tmp_path / "seed-0.json", {"reward": [passing(60), passing(50)], "grpo": longer})
    reward, grpo = table(tmp_path, ["reward", "grpo"]).splitlines()[2:]
    assert "| 60.0%, 50.0% |" in reward and "| 100.0%, 0.0% |" in grpo


def test_long_tasks_have_four_steps_and_their_splits_share_none(tmp_path):
    instructions = set()
    for split in ("train", "test"):
        four_steps(28, split, tmp_path / split)
        tasks = list(map(read_task, (tmp_path / split).iterdir()))
        assert [len(task.composition.steps) for task in tasks] == [4] * 28
        instructions |= {task.instruction for task in tasks}
    assert len(instructions) == 56


def test_a_trunk_that_fails_says_why_and_starts_no_branch(tmp_path):
    assert not run_all(tmp_path, [0], ["reward"], ["run.sede=1"], jobs=2)
    assert [path.name for path in tmp_path.iterdir()] == ["five-stages-0.log"]
    assert "run.sede" in (tmp_path / "five-stages-0.log").read_text()


def test_a_branch_is_compared_with_its_trunk_and_never_with_results_of_other_settings(
    easy_recipe, make_task, tmp_path, monkeypatch
):
    out, recipe = tmp_path / "out", json.loads(Path(easy_recipe).read_text())
    Path(easy_recipe).write_text(json.dumps(recipe | {"stages": recipe["stages"][:1]}))
    shutil.copytree(tmp_path / "tasks", out / "tasks/mixed-lengths-train")
    for name, reward in (("easy", 1), ("hopeless", 0)):
        test = f"test -e /app/out.txt && r={reward} || r=0; echo $r > /logs/verifier/reward.txt"
        files = {"instruction.md": f"This is {name}.", "tests/test.sh": test, "solution/solve.sh": None}
        shutil.copytree(make_task(files, name, read=False), out / "tasks/four-steps" / name)
    monkeypatch.setattr("benchmarks.ablations.running.recipe_of", lambda _: easy_recipe)
    assert run_all(out, [0], ["hard"], [], jobs=1)
    trunk, branch = kept(out / "seed-0.json")["hard"]
    assert trunk.passed == branch.passed == {"easy": True, "hopeless": False}
    assert branch.episodes == 2 * trunk.episodes > 0
    (out / "seed-0.json").unlink()
    assert run_all(out, [0], ["hard"], [], jobs=1)
    assert kept(out / "seed-0.json")["hard"] == [trunk, branch]
    (out / "seed-0.json").unlink()
    assert not run_all(out, [0], ["hard"], ["stages.0.sft.lr=0.1"], jobs=1)
    assert not (out / "seed-0.json").exists()


def test_the_first_releases_outcomes_are_not_taken_for_todays_comparisons(tmp_path):
    record = {"format_version": 1, "comparisons": {"rig": [["11", 8], ["10", 8]]}, "tasks": ["a", "b"]}
    (tmp_path / "seed-0.json").write_text(json.dumps(record))
    with pytest.raises(SystemExit, match="choose a new --out"):
        table(tmp_path, ["rig"])
    with pytest.raises(SystemExit, match="choose a new --out"):
        run_all(tmp_path, [0], ["reward"], ["run.sede=1"], jobs=1)
    assert [path.name for path in tmp_path.iterdir()] == ["seed-0.json"]


def test_runs_at_once_share_no_core():
    cores = os.sched_getaffinity(0)
    all_started = threading.Barrier(len(cores))

    def own_cores(_):
        all_started.wait(60)
        return os.sched_getaffinity(0)

    with lanes(len(cores) + 1) as pool:
        assert sorted(core for share in pool.map(own_cores, cores) for core in share) == sorted(cores)
    assert os.sched_getaffinity(0) == cores


@pytest.mark.parametrize(
    ("arm", "index", "keys"),
    [
        ("fdr", 1, {"reward"}),
        ("fresh-critic", 3, {"critic.cold_start", "critic.warmup_steps", "critic.layers"}),
        ("raw-sft", 0, {"discovery.attempts", "rewrite"}),
        ("rsr-alone", 2, set()),
        ("ppo-alone", 1, {"steps"}),
    ],
)
def test_an_arm_differs_from_the_main_arm_only_in_what_it_tests(arm, index, keys):
    own = load_recipe(f"ablations/{arm}", ["run.branch_from=parent"] * (arm in PARENTS)).stages[0]
    listing = differences(load_recipe("hinted").stages[index].model_dump(), own.model_dump())
    changed = {line.split(":")[0].strip() for line in listing.splitlines()[1:]}
    assert {"rewrite" if key.startswith("rewrite.") else key for key in changed} == keys


def test_the_fixed_pool_has_the_tasks_and_the_training_of_the_evolved_one():
    evolved, fixed = (load_recipe(f"ablations/{pool}-pool") for pool in ("evolved", "fixed"))
    evolve, *training = evolved.stages
    assert list(fixed.stages) == training
    assert fixed.tasks.builtin.train == evolved.tasks.builtin.train * (1 + evolve.generations)


@pytest.mark.parametrize(("arm", "key"), [("long-grpo", "advantage"), ("long-binary", "reward")])
def test_an_arm_on_long_tasks_differs_from_ppo_in_one_key(arm, key):
    ppo, own = (load_recipe(recipe_of(name), ["run.branch_from=parent"]).stages[0] for name in ("long-ppo", arm))
    ignored = {"critic"} if not own.uses_critic else set()
    assert {name for name, value in own if value != getattr(ppo, name)} - ignored == {key}
