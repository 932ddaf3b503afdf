import json
import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples/tasks"


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_generated_tasks_are_listed_checked_and_run(cli, tmp_path):
    assert cli("tasks", "generate", "--out", tmp_path, "-n", 3, "--family", "copy-file").returncode == 0
    listed = rows(cli("tasks", "list", tmp_path, "--json"))
    assert [(row["family"], row["generation"]) for row in listed] == [("copy-file", 0)] * 3
    checked = cli("tasks", "check", tmp_path, "--json")
    assert (checked.returncode, rows(checked)) == (0, [{"name": r["name"], "ok": True, "reason": ""} for r in listed])
    solved = cli("tasks", "run", listed[0]["path"], "--reference", "--json")
    assert (solved.returncode, rows(solved)) == (
        0,
        [{"outcome": "pass", "checks": {"passed": 2, "total": 2}, "reason": ""}],
    )


def test_the_example_tasks_pass_the_gate(cli):
    result = cli("tasks", "check", EXAMPLES, "--json")
    assert [row["ok"] for row in rows(result)] == [True] * 3


def test_a_script_plays_the_agent(cli, make_task, tmp_path):
    task, script = make_task().path, tmp_path / "agent.sh"
    script.write_bytes("#!/bin/bash\r\nset -e\r\necho done > out.txt\r\nexit 0\r\n".encode("utf-8-sig"))
    assert cli("tasks", "run", task, "--script", script).stdout == "pass\n"
    script.write_text("printf '\\033[2J[bold]'")
    failed = cli("tasks", "run", task, "--script", script, "--json")
    assert (failed.returncode, rows(failed)[0]["outcome"], failed.stderr.splitlines()[1]) == (
        1,
        "fail",
        "\\x1b[2J[bold]",
    )


def test_a_broken_task_is_counted_and_sets_the_exit_status(cli, make_task):
    make_task(name="good")
    folder = make_task({"task.toml": "["}, name="bad", read=False).parent
    listed, checked = cli("tasks", "list", folder), cli("tasks", "check", folder, "--json")
    assert (listed.returncode, checked.returncode) == (1, 1)
    assert "1 tasks, 1 skipped" in listed.stderr
    assert [(row["name"], row["ok"]) for row in rows(checked)] == [("good", True), ("bad", False)]


def test_a_check_says_once_where_its_tasks_ran(cli, make_task):
    make_task(name="first")
    lines = cli("tasks", "check", make_task(name="second").path.parent).stdout.splitlines()
    (where,) = [line for line in lines if "bubblewrap" in line]
    assert where.startswith("2 ran in bubblewrap")
    assert [line for line in lines if "first" in line] == [" first    ok"]


def test_a_list_names_each_tasks_sandbox_only_if_they_differ(cli, make_task):
    make_task(name="first")
    folder = make_task(name="second").path.parent
    (where,) = [line for line in cli("tasks", "list", folder).stdout.splitlines() if "bubblewrap" in line]
    assert where.startswith("sandbox: bubblewrap")
    (folder / "second/environment").mkdir(exist_ok=True)
    (folder / "second/environment/Dockerfile").write_text("FROM debian\nRUN make\n")
    lines = cli("tasks", "list", folder, "--sandbox", "bubblewrap").stdout.splitlines()
    assert [line.split()[0] for line in lines if "refused" in line] == ["second"]


def test_bad_input_exits_with_2(cli, make_task, tmp_path):
    task = make_task({"solution/solve.sh": None, "environment/Dockerfile": "FROM a\nRUN b"}).path
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        (["list", tmp_path / "missing"], "no such folder"),
        (["check", tmp_path / "empty"], "no task here"),
        (["run", task], "either --reference or --script"),
        (["run", task, "--reference"], "has no solution/solve.sh"),
        (["run", task, "--script", task / "task.toml"], "Dockerfile line 2: RUN"),
        (["generate", "--out", tmp_path, "--family", "copy-fil"], 'did you mean "copy-file"?'),
    ]:
        result = cli("tasks", *arguments)
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_machine_without_a_sandbox_exits_with_3(cli, make_task, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("sh", "setpriv", "rm", "chmod", "sleep"):
        (programs / name).symlink_to(shutil.which(name))
    for arguments in (["tasks", "check", make_task().path], ["train", "smoke"]):
        result = cli(*arguments, env={"PATH": str(programs)}, cwd=tmp_path)
        assert result.returncode == 3
        assert "bwrap is not installed\nRun `make setup`" in result.stderr


def test_rejected_tasks_their_descendants_and_unreviewed_tasks_are_left_out(cli, make_task, tmp_path):
    make_task(name="root")
    for number, parent in enumerate(("root", "g1", "g2"), 1):
        metadata = f'[metadata]\nlineage = "root"\ngeneration = {number}\nparent = "{parent}"\n'
        make_task({"task.toml": metadata}, name=f"g{number}")
    make_task({"task.toml": '[metadata]\ntags = ["unreviewed"]\n', "tests/describe.sh": ""}, name="old-log")
    assert cli("tasks", "reject", tmp_path / "tasks", "g2", "--reason", "It is unfair.").returncode == 0
    listed = cli("tasks", "list", tmp_path / "tasks", "--json")
    assert [json.loads(line)["name"] for line in listed.stdout.splitlines()] == ["g1", "root"]
    assert "3 rejected tasks are left out, such as g2: It is unfair." in listed.stderr
