import json
import shutil
import signal
import sys

import pytest
from reports import data_of, write_run
from scipy.stats import ttest_1samp, ttest_ind

from termrise.configs.errors import UserError
from termrise.envs.storage import read_record, write_record
from termrise.launch.report.page import write_report
from termrise.launch.sweep import Sweep


def test_a_sweep_runs_every_setting_and_seed_and_resumes(cli, easy_recipe, tmp_path):
    stage = "stages=[{kind: rpr, advantage: grpo, steps: 1, tasks_per_step: 1, rollouts_per_task: 2}]"
    command = ["sweep", easy_recipe, stage, "--vary", "stages.0.actor_lr=0.1,0.01", "--out", tmp_path / "out"]
    (blocked := tmp_path / "out/stages.0.actor_lr=0.01/seed-3").mkdir(parents=True)
    (blocked / "mine.txt").touch()
    write_record(tmp_path / "out/sweep.json", {"settings": {}})
    result = cli(*command, "--seeds", "3")
    assert (result.returncode, f"{blocked} ended with the status 2" in result.stderr) == (2, True)
    first = tmp_path / "out/stages.0.actor_lr=0.1/seed-3"
    trained_at = (first / "summary.json").stat().st_mtime_ns
    shutil.rmtree(blocked)
    result = cli(*command, "--seeds", "3")
    assert (result.returncode, (first / "summary.json").stat().st_mtime_ns) == (0, trained_at)
    assert "+0.0 (needs two seeds)" in result.stdout
    recipe = read_record(blocked / "run.json")["recipe"]
    assert (recipe["run"]["seed"], recipe["stages"][0]["actor_lr"]) == (3, 0.01)
    assert recipe["wandb"]["group"] == "out/stages.0.actor_lr=0.01"
    assert len(data_of(tmp_path / "out/report.html")["runs"]) == 2


def test_a_hangup_that_nohup_ignores_leaves_the_run_alone(monkeypatch, tmp_path):
    (program := tmp_path / "python").write_text("#!/bin/sh\nsleep 0.3; kill -HUP $PPID; sleep 0.3\n")
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert Sweep("smoke", (), [], [0], tmp_path / "out").run() == {}
    finally:
        signal.signal(signal.SIGHUP, before)


def test_values_may_be_lists_or_paths_and_every_setting_gets_a_folder_of_its_own(tmp_path):
    varied = ["rig.wrappers=[a,b], 'c, d'", "tasks.path=[../x, .._x]"]
    settings = Sweep("smoke", (), varied, [0], tmp_path).settings()
    assert list(settings.values()) == [
        [f"rig.wrappers={wrappers}", f"tasks.path={path}"]
        for wrappers in ("[a,b]", "'c, d'")
        for path in ("../x", ".._x")
    ]
    assert {(tmp_path / name).parent for name in settings} == {tmp_path}


@pytest.mark.parametrize(
    ("varied", "message"),
    [
        (["run.seed=1,2"], "use --seeds"),
        (["eval.top_p"], "expected KEY=VALUE,VALUE"),
        (["eval.top_p=0.5", "eval.top_p=1"], "given twice"),
        (["eval.top_p=0.5,7"], "eval.top_p: expected less than or equal to 1"),
    ],
)
def test_a_bad_setting_is_refused_before_any_run(varied, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Sweep("smoke", (), varied, [0], tmp_path / "out").run()
    assert not (tmp_path / "out").exists()


def test_compare_and_the_report_give_means_and_intervals_over_seeds(cli, tmp_path):
    passes = {"low": {0: 1, 1: 2, 2: 1}, "high": {0: 3, 1: 4, 2: 4}, "other": {5: 2, 6: 4}}
    for name, by_seed in passes.items():
        for seed, count in by_seed.items():
            run = write_run(tmp_path / name / f"seed-{seed}", [n < count for n in range(4)])
            write_record(run / "run.json", {"id": "a", "recipe": {"run": {"seed": seed}, "model": {"name": name}}})
    write_record(tmp_path / "low/seed-9/run.json", {"id": "a", "recipe": {"run": {"seed": 9}}})
    write_record(tmp_path / "sweep.json", {"settings": {name: [] for name in passes}})
    result = cli("compare", tmp_path, "--json")
    low, high, other = rows = list(map(json.loads, result.stdout.splitlines()))
    assert "seed-9 has not finished" in result.stderr
    assert [(row["name"], row["paired"]) for row in rows] == [("low", False), ("high", True), ("other", False)]
    assert (low["mean"], high["gain"]) == (pytest.approx(1 / 3), pytest.approx(7 / 12))
    assert low["ci95"] == pytest.approx(list(ttest_1samp([0.25, 0.5, 0.25], 0).confidence_interval()))
    assert high["gain_ci95"] == pytest.approx(list(ttest_1samp([0.5, 0.5, 0.75], 0).confidence_interval()))
    welch = ttest_ind([0.5, 1], [0.25, 0.5, 0.25], equal_var=False).confidence_interval()
    assert other["gain_ci95"] == pytest.approx(list(welch))
    assert data_of(write_report([tmp_path]))["seeds"] == rows
    assert "+58.3 (+22.5, +94.2)" in cli("compare", tmp_path / "low", tmp_path / "high").stdout
