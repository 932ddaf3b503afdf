import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from reports import MARKUP, data_of, episode, write_run

from termrise.configs.errors import UserError
from termrise.envs.storage import append_records, read_record, write_record
from termrise.launch.report.files import RunFiles
from termrise.launch.report.metrics import MAX_POINTS
from termrise.launch.report.page import write_report
from termrise.launch.report.sample import MAX_TURNS, Budget, sample_episodes


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "stored")


def described(run):
    return data_of(write_report([run]))["runs"][0]


def curve(shown, axis, key):
    return next(each for each in shown["axes"][axis]["curves"] if each["key"] == key)


def test_a_trained_run_is_reported_as_it_was_recorded_after_a_move(easy_recipe, train, tmp_path):
    stages = train(easy_recipe)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    shown = described(moved)
    assert (shown["notes"], shown["unfinished"], shown["final"]) == ([], [], "rpr-1")
    assert [(s["name"], s["eval"]["ci95"]) for s in shown["stages"]] == [(s["name"], s["eval"]["ci95"]) for s in stages]
    rows = [json.loads(line) for line in (moved / "metrics.jsonl").read_text().splitlines()]
    entropies = [row["entropy"] for row in rows if row["phase"] == "ppo"]
    assert [point[2] for point in curve(shown, "rpr", "entropy")["points"]] == pytest.approx(entropies, rel=1e-4)
    assert shown["funnels"][0]["counts"]["attempts"] == 3
    files = [*moved.glob("stages/*/episodes.jsonl"), *moved.glob("stages/*/eval.jsonl")]
    assert len(shown["sample"]["episodes"]) == sum(len(file.read_text().splitlines()) for file in files)
    valued = [e for e in shown["sample"]["episodes"] if (e["stage"], e["source"]) == ("rpr-1", "episodes")]
    played = [json.loads(line) for line in (moved / "stages/rpr-1/episodes.jsonl").read_text().splitlines()]
    assert [[turn["value"] for turn in each["turns"]] for each in valued] == [row["values"] for row in played]
    assert shown["sample"]["pairs"][0]["after"]["turns"][0]["commands"] == ["echo done > out.txt"]


def test_the_stored_run_of_format_1_is_read_whole(tmp_path):
    shown = data_of(write_report([Path(__file__).parents[1] / "formats/1/run"], tmp_path / "old.html"))["runs"][0]
    assert shown["notes"] == []
    assert shown["decisions"]
    assert [task["generation"] for task in shown["lineages"]["longest"][0]] == [0, 1]


def test_the_command_imports_no_torch_and_prints_the_path(run, cli, tmp_path):
    other = write_run(tmp_path / "other")
    result = cli("report", run, other, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, result.stdout) == (0, "report.html\n")
    assert "jinja2" in imported
    assert not imported & {"torch", "transformers"}
    assert len(data_of(tmp_path / "report.html")["runs"]) == 2


def test_a_rolled_back_stage_is_not_the_result(run):
    shown = described(run)
    assert shown["final"] == "rpr-1"
    assert shown["sample"]["changes"] == {"gained": 3, "lost": 1, "both pass": 0, "neither passes": 0}
    assert shown["time"] == [{"stage": "rpr-1", "seconds": {"actor": 6, "evaluation": 5}}]


def test_lineages_count_attempts_without_help(run):
    lineages = described(run)["lineages"]
    assert [
        [(t["name"], t["passes"], t["attempts"], t.get("direction")) for t in own] for own in lineages["longest"]
    ] == [[("root", 3, 4, None), ("child", 0, 2, "length")]]
    assert [(each["direction"], each["children"]) for each in lineages["directions"]] == [
        ("length", 1),
        ("scenario", 0),
    ]


def test_runs_are_paired_on_the_tasks_that_they_share(tmp_path):
    runs = [write_run(tmp_path / "a/run"), write_run(tmp_path / "b/run", (0, 0, 1, 1)), write_run(tmp_path / "c/run")]
    write_record(runs[1] / "stages/rpr-1/passed.json", {"passed": {"gained": False, MARKUP: True, "own": True}})
    write_record(runs[2] / "stages/rpr-1/passed.json", {"passed": {"own": True}})
    data = data_of(write_report([*runs, runs[0]], tmp_path / "all.html"))
    assert [run["label"] for run in data["runs"]] == ["a/run", "b/run", "c/run"]
    _, second, third = data["differences"]
    assert (second["n"], second["gain"], second["lost"], third) == (2, -0.5, 1, None)


def test_a_live_run_may_end_in_half_a_line_and_an_unfinished_stage(run):
    append_records(run / "stages/rpr-2/episodes.jsonl", [episode("whole", "pass")])
    for name in ("metrics.jsonl", "stages/rpr-2/episodes.jsonl"):
        with (run / name).open("a") as file:
            file.write('{"format_version": 1, "st')
    shown = described(run)
    assert (shown["unfinished"], shown["notes"]) == (["rpr-2"], [])
    assert shown["sample"]["episodes"][-1]["task"] == "whole"


def test_damaged_rows_are_left_out_and_counted(run):
    with (run / "stages/rpr-1/episodes.jsonl").open("ab") as file:
        file.write(b'\xff\x00\n[]\n{"format_version": 1, "task": 3}\n')
    append_records(run / "stages/rpr-1/episodes.jsonl", [episode("after", "pass", output="not UTF-8: \udc80")])
    shown = described(run)
    assert shown["notes"] == ["stages/rpr-1/episodes.jsonl: damaged rows are left out (3)"]
    assert (
        next(e for e in shown["sample"]["episodes"] if e["task"] == "after")["turns"][0]["output"]
        == "not UTF-8: \udc80"
    )


def test_a_folder_that_is_no_run_is_refused_by_name(tmp_path, cli):
    result = cli("report", tmp_path)
    assert result.returncode == 2
    assert f"{tmp_path}: not a termrise run" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run.json", "summary.json", "metrics.jsonl", "stages/base/eval.jsonl"])
def test_a_newer_format_is_refused_by_name_and_the_last_report_stays(run, name):
    before = write_report([run]).read_bytes()
    (run / name).write_text((run / name).read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(UserError, match=f"{name}: has format version 99"):
        write_report([run])
    assert (run / "report.html").read_bytes() == before


def test_a_damaged_summary_is_refused_with_its_key(run):
    write_record(run / "summary.json", {"stages": [{"name": "base", "kind": "base", "seconds": "long"}]})
    with pytest.raises(UserError, match=r"summary\.json: damaged.*stages\.0\.seconds"):
        write_report([run])


@pytest.mark.parametrize("name", ["run.json", "stages", "run.json/below.html"])
def test_only_a_report_is_overwritten(run, name):
    write_report([run])
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="choose another file with -o"):
        write_report([run], run / name)
    write_report([run])
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_nothing_outside_the_run_is_read_and_nothing_in_it_is_run(run, tmp_path, monkeypatch):
    outside = write_run(tmp_path / "outside")
    append_records(outside / "stages/base/episodes.jsonl", [episode("private", "pass")])
    summary = read_record(run / "summary.json")
    write_record(run / "summary.json", {"stages": [summary["stages"][0] | {"name": "../../outside/stages/base"}]})
    with pytest.raises(UserError, match=r"stages\.0\.name"):
        write_report([run])
    summary["stages"][-1]["pool"] = str(outside / "stages/rsr-1/pool.json")
    write_record(run / "summary.json", summary)
    (run / "stages/linked").symlink_to(outside / "stages/base")
    (run / "stages/base/episodes.jsonl").symlink_to(outside / "stages/base/episodes.jsonl")
    os.mkfifo(run / "stages/base/alarms.jsonl")
    (run / "plug.py").write_text("open('ran', 'w')")
    write_record(run / "run.json", {"id": "abc", "recipe": {"rollout": {"protocol": "plug:Protocol"}}})
    monkeypatch.chdir(run)
    monkeypatch.syspath_prepend(run)
    shown = described(run)
    assert "private" not in json.dumps(shown)
    assert shown["lineages"]["longest"] == []
    assert any("stages/base/episodes.jsonl is left out" in note for note in shown["notes"])
    assert not Path("ran").exists()


def test_markup_reaches_the_page_only_as_data(run):
    page = write_report([run])
    assert "<img" not in page.read_text()
    assert data_of(page)["runs"][0]["model"] == MARKUP


def test_the_sample_is_fixed_bounded_and_keeps_rare_outcomes(run, tmp_path):
    outcomes = ["fail"] * 300 + ["pass"] * 100 + ["error"] * 2
    append_records(run / "stages/big/episodes.jsonl", (episode(f"t{n}", o) for n, o in enumerate(outcomes)))

    def sample(path, **budget):
        return sample_episodes(RunFiles(path), ["big"], None, Budget(**budget))

    chosen = sample(run, episodes=42)
    assert Counter(each["outcome"] for each in chosen["episodes"]) == {"fail": 20, "pass": 20, "error": 2}
    assert {each["outcome"]: each["count"] for each in chosen["counts"]} == Counter(outcomes)
    failures = [int(each["task"][1:]) for each in chosen["episodes"] if each["outcome"] == "fail"]
    assert min(failures) < 100 < 200 < max(failures)
    assert sample(shutil.copytree(run, tmp_path / "copy"), episodes=42) == chosen
    assert 4000 < len(json.dumps(sample(run, episode_bytes=5000)["episodes"])) < 7000


def test_long_episodes_are_cut_in_the_middle_and_keep_their_values(run):
    long = episode("long", "pass", output="first" + "x" * 9990 + "final", turns=100, values=list(range(1, 101)))
    append_records(run / "stages/rsr-1/episodes.jsonl", [long])
    turns = described(run)["sample"]["episodes"][-1]["turns"]
    assert (len(turns), turns[-1]["n"]) == (MAX_TURNS, 100)
    assert all(turn["value"] == turn["n"] for turn in turns)
    start, said, end = turns[0]["output"].splitlines()
    assert (start[:5], end[-5:]) == ("first", "final")
    assert "8,000 characters are left out" in said


def test_a_thinned_curve_keeps_its_spike_and_its_stages_apart(run):
    rows = [{"stage": "a" if n < 1001 else "b", "phase": "sft", "loss": 1 if n < 1001 else 2} for n in range(3000)]
    rows[2000]["loss"] = 50
    append_records(run / "metrics.jsonl", rows)
    points = curve(described(run), "sft", "loss")["points"]
    assert MAX_POINTS / 2 <= len(points) <= MAX_POINTS
    assert {mean for stage, _, mean, _, _ in points if stage == 0} == {1}
    assert max(highest for *_, highest in points) == 50


def test_an_episodes_checks_and_output_are_bounded_with_the_failures_kept(tmp_path):
    run, row = write_run(tmp_path / "stored"), episode("many", "fail")
    checks = [{"name": f"test_{number}" + "x" * 999, "passed": number < 499} for number in range(500)]
    row["verdict"] |= {"checks": checks, "output": "x" * 99_999 + "the end"}
    append_records(run / "stages/rpr-1/episodes.jsonl", [row])
    shown = next(e for e in data_of(write_report([run]))["runs"][0]["sample"]["episodes"] if e["task"] == "many")
    assert (shown["checks"][0][0][:8], shown["checks"][0][1], shown["output"][-7:]) == ("test_499", False, "the end")
    assert len(json.dumps(shown)) < 12_000


def test_runs_are_not_paired_on_a_task_that_was_edited_between_them(tmp_path):
    runs = [write_run(tmp_path / name) for name in "ab"]
    for run in runs:
        write_record(run / "stages/rpr-1/passed.json", {"passed": {"x": 1, "y": 0}, "keys": {"x": "1", "y": run.name}})
    assert data_of(write_report(runs, tmp_path / "both.html"))["differences"][1]["n"] == 1
