import json

from scripted import trajectory
from termrise.envs.logs.write_atif import to_atif


def test_replay_only_skips_bad_logs_runs_nothing_and_writes_only_in_its_folder(cli, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (tmp_path / "victim").write_text("mine")
    reads = [(f"cat {path}", "text") for path in ("f", "../" * 9 + f"{tmp_path}/victim", "f/g/" + "x" * 300)]
    log = json.dumps(to_atif(trajectory("Go.", *reads, f"touch {tmp_path}/ran"), "m"))
    (logs / "a.json").write_text(log)
    (logs / "a.jsonl").write_text(log)
    (logs / "cut.json").write_text(log[:-5])
    out = logs / "out"
    result = cli("tasks", "reconstruct", logs, "--out", out, "--replay-only")
    assert result.returncode == 1
    assert f"skipped {logs}/cut.json: not valid JSON" in result.stderr
    assert result.stdout.split("\n")[:2] == ["      3 found", "      2 read       1 lost: it cannot be read"]
    assert [path.read_text() for path in sorted(out.glob("*/workspace/f"))] == ["text\n"] * 2
    assert (out / f"a/outside{tmp_path}/victim").read_text() == "text\n"
    assert ((tmp_path / "victim").read_text(), (tmp_path / "ran").exists()) == ("mine", False)
    changed = cli("tasks", "reconstruct", logs, "--out", out)
    assert (changed.returncode, "replay_only: was True, is False" in changed.stderr) == (2, True)


def test_logs_become_tasks_that_pass_the_check(cli, tmp_path):
    log = trajectory("note.txt names a file. Gzip that file.", ("cat note.txt", "Use b.log"), "gzip b.log")
    (tmp_path / "own.jsonl").write_text(json.dumps(to_atif(log, "m")))
    result = cli("tasks", "reconstruct", tmp_path / "own.jsonl", "--out", tmp_path / "out", "--json")
    assert (result.returncode, json.loads(result.stdout)["tasks"]) == (0, ["own-log"])
    checked = cli("tasks", "check", tmp_path / "out", "--json", "--fresh", "--repeats", 1)
    assert json.loads(checked.stdout) == {"name": "own-log", "ok": True, "reason": ""}


def test_a_log_that_yields_nothing_says_why(cli, tmp_path):
    (tmp_path / "own.json").write_text(json.dumps(to_atif(trajectory("Look.", ("ls", "a.txt")), "m")))
    result = cli("tasks", "reconstruct", tmp_path / "own.json", "--out", tmp_path / "out", "--replay-only")
    assert "nothing came of own: it shows no file's content: 1 paths are only named" in result.stderr
