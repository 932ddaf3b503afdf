"""The policy's and the author's replies here are scripted, and model-written."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from scripted import chat_server, trajectory
from termrise.configs.growth import RigConfig
from termrise.configs.schema import Recipe
from termrise.envs.prompts import prompt
from termrise.envs.synthesis.author.files import cut
from termrise.envs.synthesis.rig.diagnosis import diagnose
from termrise.envs.synthesis.rig.from_library import allowed_wrappers
from termrise.envs.synthesis.rig.rigger import Rigger
from termrise.envs.synthesis.rig.trial import Measurement
from termrise.envs.tasks.read import read_tasks
from termrise.envs.trajectory import Turn, Verdict

SOLVE = "echo done > out.txt"
FAILED, CLAIM = Verdict("fail"), Turn("exit", claim=True)


@pytest.mark.parametrize(
    ("attempt", "signs"),
    [
        (trajectory("Do it.", "ls", "rm a"), []),
        (replace(trajectory("Do it.", "ls"), verdict=FAILED), ["false completion"]),
        (trajectory("Do it.", "ls", "make", "ls", "ls"), ["loops"]),
        (replace(t := trajectory("Do it.", ("ls a", "no", True)), turns=(*t.turns, CLAIM)), ["ignored errors"]),
        (trajectory("Do it.", "rm a"), ["never looking first"]),
        (replace(trajectory("Do it."), turns=(Turn("hm", failed=True),)), ["broken format"]),
        (replace(trajectory("Do it.", "ls"), stop="turns"), ["running out of turns"]),
    ],
)
def test_each_weakness_is_found_by_rule(attempt, signs):
    assert diagnose([attempt]) == signs


def policy():
    """It solves a task at once, but every other time gives up after an error. `hard` it never solves."""
    seen = Counter()

    def respond(request):
        texts = [message["content"] for message in request["messages"]]
        seen[key := "".join(texts)] += 1
        if len(texts) == 2:
            willing = "hard" not in texts[1]
        else:
            willing = len(texts) == 4 and "unavailable" in texts[-1] and seen[key] % 2
        return f"```bash\n{SOLVE if willing else 'exit'}\n```"

    return respond, seen


def test_the_command_rigs_an_endpoint_without_an_author_and_resumes(cli, make_task, tmp_path):
    tasks = [make_task({"instruction.md": f"Write done to out.txt, {name}."}, name=name) for name in ("easy", "hard")]
    respond, seen = policy()
    with chat_server(respond, whole=True) as url:
        command = ["tasks", "rig", tmp_path / "tasks", "--model", url, "--set", "rig.rollouts=4"]
        command += ["--set", "rig.wrappers=[distraction, fails-first, reference-hint]", "--out"]
        first = cli(*command, tmp_path / "out", "--json")
        paid = seen.total()
        again = cli(*command, tmp_path / "out")
        assert (seen.total(), "fails-first 0.5" in again.stdout) == (paid, True)
    easy, hard = map(json.loads, first.stdout.splitlines())
    assert (easy["diagnosis"], easy["before"], easy["after"]) == (["too easy", "never looking first"], 1, 0.5)
    assert [trial["wrappers"] for trial in easy["trials"]] == [
        ["distraction 1"],
        ["fails-first 1"],
        ["fails-first 0.5"],
    ]
    assert (hard["decision"], hard["trials"]) == ("rejected", [])
    assert "reference-hint" in allowed_wrappers(RigConfig(use_reference=True))
    kept = read_tasks([tmp_path / "out"])[0]
    assert [(task.key, len(task.wrappers)) for task in kept] == [(tasks[0].key, 1), (tasks[1].key, 0)]


def rules(failures):
    return f"""
def filter_action(command, state):
    state["seen"] = state.get("seen", 0) + 1
    return command if state["seen"] > {failures} else {{"blocked": "disk unavailable"}}
"""


def test_an_author_refines_rejects_and_is_overruled(cli, make_task, tmp_path):
    plans = {
        "refined": [{"rules": rules(9)}, "refine", {"rules": rules(1)}, "accept"],
        "rejected": [{"commands": ["echo in-$PWD; cat /solution/*"]}, {"library": [{"name": "fails-first"}]}, "reject"],
        "overruled": [{"setup": [SOLVE]}, "accept", {"rules": rules(0)}, "accept"],
        "undecided": [{"library": [{"name": "os:system"}]}, {"rules": rules(1)}, *["perhaps"] * 3],
    }
    for name in plans:
        make_task(
            {"instruction.md": f"Write done to out.txt, {name}.", "solution/solve.sh": f"{SOLVE} # secret"}, name=name
        )
    asked = []

    def author(text):
        asked.append(text)
        reply = next(plan for name, plan in plans.items() if f"out.txt, {name}." in text).pop(0)
        if isinstance(reply, str):
            return json.dumps({"reason": "So.", "decision": reply})
        return json.dumps(reply if "commands" in reply else {"answer": {"diagnosis": "Gives up.", **reply}})

    with chat_server(policy()[0], whole=True) as url, chat_server(author) as author_url:
        keys = ["--set", "rig.rollouts=2", "--set", "rig.rounds=2", "--author", author_url, "--json"]
        result = cli("tasks", "rig", tmp_path / "tasks", "--model", url, "--out", tmp_path / "out", *keys)
    records = {record["name"]: record for record in map(json.loads, result.stdout.splitlines())}
    assert {name for name in plans if records[name]["decision"] == "accepted"} == {"refined"}
    assert [trial["passes"] for trial in records["refined"]["trials"]] == [0, 2]
    assert (records["refined"]["diagnosis"][0], records["undecided"]["trials"][0]["passes"]) == ("Gives up.", 2)
    assert "doing nothing passes" in records["overruled"]["trials"][0]["flaw"]
    assert not any(plans.values())
    assert ("secret" in "".join(asked), "in-/app" in "".join(asked)) == (False, True)
    assert [path.name for path in (tmp_path / "out").glob("*.yaml")] == ["refined.wrappers.yaml"]


def test_an_outage_of_the_policy_is_an_error_and_no_verdict_on_the_stack(make_task):
    def roll_out(wanted):
        down = replace(trajectory("Do it."), stop="error", verdict=Verdict("error", reason="HTTP 503"))
        return [down if task.wrappers else trajectory("Do it.", SOLVE) for task, _ in wanted]

    cases = []
    Rigger(Recipe(model={"name": "none"}), 0).rig([make_task()], roll_out, cases.append)
    assert [(case.decision, case.reason, case.trials) for case in cases] == [("error", "HTTP 503", [])]


def test_the_author_sees_a_long_command_whole(make_task):
    command = f"echo {'a' * 1500} middle {'z' * 1500}"
    trial = Measurement(make_task(), [trajectory("Do it.", command)])
    assert command in prompt("rig/attempts", trial=trial, cut=cut)
