"""What `termrise eval` and `termrise compare` count: every task, in one version, with the limits that it met."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from scripted import chat_server
from termrise.configs.errors import UserError
from termrise.envs.digests import digest
from termrise.envs.storage import append_records, read_record, write_record
from termrise.envs.tasks.read import read_task
from termrise.launch.cli.evaluation import compare, evaluate
from termrise.training.evaluation.versions import version_of

SOLVES = "```bash\necho 42 > /app/out\n```"
HARBOR_PYTHON = Path(__file__).parents[2] / "build/harbor/bin/python"


@pytest.fixture
def expecting(make_task):
    """Writes a task that asks for 42, and passes `number`."""

    def make(number, name="task", **files):
        test = f'[ "$(cat /app/out)" = {number} ]; echo $((! $?)) > /logs/verifier/reward.txt'
        own = {"instruction.md": "Write 42 to /app/out.", "solution/solve.sh": f"echo {number} > /app/out"}
        return make_task(own | {"tests/test.sh": test} | files, name=name, read=False)

    return make


@pytest.fixture
def printed(capsys):
    """What a command prints: its records, or with `as_json=False` its text."""

    def run(command, *arguments, as_json=True, **options):
        capsys.readouterr()
        command(*arguments, as_json=as_json, **options)
        text = capsys.readouterr().out
        return list(map(json.loads, text.splitlines())) if as_json else text

    return run


@pytest.fixture
def score(printed):
    """Evaluates an endpoint that always gives one reply. `asked` has its requests."""

    def run(tasks, *keys, reply=SOLVES, **options):
        with chat_server(lambda request: run.asked.append(request) or reply, whole=True) as url:
            return printed(evaluate, url, [str(tasks)], ["rollout.max_turns=1", *keys], **options)

    run.asked = []
    return run


def test_an_edited_task_is_played_again_and_never_paired_with_its_old_version(score, printed, expecting, tmp_path):
    tasks, out = expecting(42).parent, tmp_path / "out"
    expecting(42, "kept", **{"task.toml": "# another task"})
    assert score(tasks, out=out)[-1]["pass_rate"] == 1
    before = shutil.copytree(out, tmp_path / "before")
    expecting(43)
    assert (score(tasks, out=out)[-1]["pass_rate"], len(score.asked)) == (0.5, 3)
    *rows, paired = printed(compare, before, out)
    assert {row["name"]: row["version"] for row in rows} == {"kept": "same", "task": "changed"}
    assert [paired[key] for key in ("n", "gain", "changed", "unverified")] == [1, 0, 1, 0]
    assert printed(compare, before, out, by_name=True)[-1]["gain"] == -0.5
    (tasks / "kept").rename(tasks / "renamed")
    score(tasks, out=out)
    assert printed(compare, before, out)[-1]["n"] == 1
    score(tasks / "task", out=out)
    with pytest.raises(UserError, match="1 of one name differ in their files"):
        compare(before, out)


def test_an_evaluation_that_recorded_no_versions_opens_and_resumes(score, printed, expecting, tmp_path):
    tasks, out = expecting(42).parent, tmp_path / "out"
    expecting(42, "kept", **{"task.toml": "# another task"})
    score(tasks, out=out)
    for file in list(out.glob("attempts/*")):
        name = file.name.partition(".")[0]
        file.rename(file.with_name(f"{name}.{digest(name, 'Write 42 to /app/out.')[:8]}.1.atif.json"))
    stored = read_record(out / "results.json")
    write_record(out / "results.json", {key: stored[key] for key in ("summary", "attempts")})
    before = shutil.copytree(out, tmp_path / "before")
    expecting(43)
    assert (score(tasks, out=out)[-1]["pass_rate"], len(score.asked)) == (0.5, 3)
    assert printed(compare, before, out)[-1]["unverified"] == 2


def test_every_task_is_in_the_score_and_the_gates_doubts_are_beside_it(score, expecting, tmp_path):
    tasks = expecting(42, "good").parent
    expecting(42, "wrong-reference", **{"solution/solve.sh": "true"})
    expecting(43, "also-wrong", **{"solution/solve.sh": "true"})
    expecting(42, "unreadable", **{"task.toml": "["})
    expecting(42, "windows", **{"task.toml": '[environment]\nos = "windows"'})
    *attempts, summary = score(tasks, out=tmp_path / "out")
    outcomes = {attempt["name"]: (attempt["outcome"], bool(attempt["doubt"])) for attempt in attempts}
    assert outcomes == {
        "good": ("pass", False),
        "wrong-reference": ("pass", True),
        "also-wrong": ("fail", True),
        "unreadable": ("error", False),
        "windows": ("error", False),
    }
    assert (summary["n"], summary["pass_rate"], summary["skipped"], summary["admitted"]["n"]) == (5, 0.4, 2, 1)
    assert "reference solution does not pass" in summary["doubts"]["also-wrong"]
    text = score(tasks, out=tmp_path / "out", as_json=False)
    assert "the gate doubts 2 tasks" in text and "2 tasks cannot be read, built or run" in text


@pytest.mark.parametrize(
    ("limit", "key", "command", "toml"),
    [
        ("command_time", "sandbox.command_timeout_s=0.2", "sleep 9", ""),
        ("agent_time", "sandbox.agent_timeout_s=0.2", "sleep 9", ""),
        (None, "sandbox.command_timeout_s=5", "sleep 9", "[agent]\ntimeout_sec = 0.2"),
        ("network", "", "python3 -c 'import socket; socket.gethostbyname(\"a.invalid\")'", ""),
        ("processes", "sandbox.max_processes=16", "sh -c 'for i in $(seq 40); do sleep 1 & done'", ""),
        ("memory", "sandbox.memory_mb=64", "python3 -c 'import time; a = b\"x\" * 2**28; time.sleep(9)'", ""),
        ("disk", "sandbox.storage_mb=1", "head -c 9M /dev/zero > big; sleep 2", ""),
        ("reply", "", None, ""),
        (None, "sandbox.command_timeout_s=0.2", "echo 42 > out; sleep 9", ""),
    ],
)
def test_a_limit_that_harbor_does_not_set_is_counted_if_the_attempt_failed(score, expecting, limit, key, command, toml):
    reply = f"```bash\n{command}\n```" if command else {"content": "```bash\nec", "finish_reason": "length"}
    attempt, summary = score(expecting(42, **{"task.toml": toml}), *filter(None, [key]), reply=reply)
    met = {name for name, count in summary["limits"].items() if count}
    assert met == {limit, attempt["outcome"] == "fail" and attempt["stop"] == "turns" and "turns"} - {None, False}


def write_job(folder, *results):
    for index, result in enumerate(results):
        (folder / str(index)).mkdir(parents=True)
        (folder / f"{index}/trial.log").touch()
        (folder / f"{index}/result.json").write_text(json.dumps({"task_name": "task", **result}))
    return folder


def test_a_trial_whose_reward_harbor_holds_invalid_is_an_error(printed, tmp_path):
    invalid = {"exception_info": {"exception_type": "ApiRateLimitError"}, "reward_valid": False}
    a = write_job(tmp_path / "a", {"verifier_result": {"rewards": {"reward": 0}}, **invalid})
    row, paired = printed(compare, a, write_job(tmp_path / "b", {"verifier_result": {"rewards": {"reward": 1}}}))
    assert (row["a"]["errors"], paired["a"]["error_share"], paired["b"]["errors"]) == (1, 1, 0)


def test_harbors_trials_are_told_apart_by_their_checksums(score, printed, expecting, tmp_path):
    score(task := expecting(42), out=tmp_path / "out")
    checksum, passed = version_of(read_task(task))["checksum"], {"verifier_result": {"rewards": {"reward": 1}}}
    job = write_job(tmp_path / "job", {"task_checksum": "0" * 64}, {"task_checksum": checksum, **passed})
    paired = printed(compare, job, tmp_path / "out")[-1]
    assert (paired["n"], paired["unverified"], paired["a"]["pass_rate"], paired["a"]["unpaired"]) == (1, 0, 1, 1)


@pytest.mark.integration
def test_the_checksum_is_harbors_own(expecting):
    task = expecting(42, **{"environment/déep/er/data": "x"})
    (task / "empty").mkdir()
    code = "import sys; from harbor.models.task.task import Task; print(Task(sys.argv[1]).checksum)"
    theirs = subprocess.run([HARBOR_PYTHON, "-c", code, task], capture_output=True, text=True, check=True)
    assert version_of(read_task(task))["checksum"] == theirs.stdout.strip()


def test_each_suite_of_a_stage_has_its_own_row(printed, tmp_path):
    for stage, outcomes in {"a": ("fail", "pass"), "b": ("pass", "pass")}.items():
        rows = [
            {"task": name, "key": name, "suites": [name.upper()], "verdict": {"outcome": outcome}}
            for name, outcome in zip("xy", outcomes, strict=True)
        ]
        common = {"split": "test", "instruction": "", "stop": "claimed"}
        append_records(tmp_path / stage / "eval.jsonl", (row | common for row in rows))
        write_record(tmp_path / stage / "passed.json", {})
    suites = printed(compare, tmp_path / "a", tmp_path / "b")[-1]["suites"]
    assert {name: (suite["n"], suite["gain"]) for name, suite in suites.items()} == {"X": (1, 1), "Y": (1, 0)}
    assert "\n X " in printed(compare, tmp_path / "a", tmp_path / "b", as_json=False)
